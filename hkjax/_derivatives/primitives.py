"""JAX's primitives, grouped by how they act on derivatives."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These copy elements of their one floating operand, or only annotate it.
MOVES = _names(
    """broadcast_in_dim reshape squeeze transpose rev slice dynamic_slice gather split unstack tile copy
    copy_p name convert_element_type sharding_constraint reshard device_put pvary"""
)
# Linear in all their floating operands together.
LINEAR = MOVES | _names(
    """add add_any sub neg reduce_sum cumsum reduce_window_sum concatenate stack pad select_n
    dynamic_update_slice scatter scatter-add scatter_add"""
)
# Linear in each of two operands.
BILINEAR = _names("mul dot_general conv_general_dilated")
# Linear, or constant, between their kinks and jumps.
PIECEWISE_LINEAR = _names(
    """max min abs relu clamp reduce_max reduce_min cummax cummin reduce_window_max reduce_window_min
    sort top_k sign floor ceil round gather_or_fill"""
)
# Infinitely differentiable wherever they are finite. Anything not listed counts as a possible kink.
SMOOTH = (
    LINEAR
    | BILINEAR
    | _names(
        """div exp exp2 expm1 log log1p tanh logistic logaddexp sin cos tan sinh cosh asin acos atan asinh
        acosh atanh erf erfc erf_inv sqrt rsqrt cbrt pow integer_pow square one_minus_square lgamma digamma
        polygamma reduce_prod cumprod cumlogsumexp cholesky triangular_solve custom_linear_solve fft real
        imag complex conj optimization_barrier gather_or_fill mapped_logaddexp"""
    )
)


# Smooth on the real line, but with a jump across a ray in the complex plane.
BRANCH_CUTS = _names(
    "log log1p sqrt rsqrt cbrt pow asin acos atan asinh acosh atanh logaddexp mapped_logaddexp"
)
