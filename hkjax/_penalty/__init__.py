"""The training penalties: a cheap, unbiased, differentiable sum of the terms."""
