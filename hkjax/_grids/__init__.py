"""Sums of corner differences over every cell of a grid: the variation of any function, from below."""
