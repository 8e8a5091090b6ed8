"""The geometry of piecewise-linear nets, behind `hkjax.relu`."""
