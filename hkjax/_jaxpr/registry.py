"""JAX's primitives, grouped by how they act on derivatives."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# These copy elements of their one floating operand, or only annotate it.
MOVES = _names(
    """broadcast_in_dim reshape squeeze transpose rev slice dynamic_slice gather split unstack tile copy
    copy_p name convert_element_type sharding_constraint reshard device_put pvary stage"""
)
# Linear in all their floating operands together.
LINEAR = MOVES | _names(
    """add add_any sub neg reduce_sum cumsum reduce_window_sum concatenate stack pad select_n
    dynamic_update_slice scatter scatter-add scatter_add scatter-sub scatter_sub"""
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
        imag complex conj optimization_barrier gather_or_fill mapped_logaddexp smooth_function log2 log2p1
        exp2m1 sinpi cospi tanpi asinpi acospi atanpi polynomial fma fmuladd"""
    )
)
# Finite at an end of their domain, but with an infinite slope there.
STEEP_AT_AN_END = _names("sqrt cbrt pow asin acos acosh asinpi acospi")

# Smooth on the real line, but with a jump across a ray in the complex plane.
BRANCH_CUTS = _names(
    "log log2 log1p log2p1 sqrt rsqrt cbrt pow asin acos atan asinh acosh atanh logaddexp mapped_logaddexp"
)
