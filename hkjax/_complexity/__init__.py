"""The measures behind `hkjax.complexity`."""
