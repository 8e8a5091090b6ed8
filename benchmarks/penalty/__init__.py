"""Benchmarks of the variation penalty: test error, step time, gradient noise, and teacher and student."""
