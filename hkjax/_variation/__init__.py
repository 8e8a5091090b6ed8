"""The variation of a function on a box: the sum of its terms, sampled or on grids."""
