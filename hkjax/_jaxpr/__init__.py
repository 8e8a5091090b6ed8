"""Traced functions: the one tracer, what is known of each primitive, and the one interpreter."""
