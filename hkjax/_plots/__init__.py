"""The plots behind `hkjax.plot`. Only this package imports matplotlib, and lazily."""
