"""The one estimator: signed terms ∂_u f, or their differences, reduced and averaged over sampled points."""
