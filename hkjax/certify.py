"""Brackets on a JAX function's variation, mean and maximum over a box, and proofs of its signs there.

f may use the arithmetic, sums, indexing, matrix products and convolutions; powers, roots, exp and log;
trigonometric and hyperbolic functions and erf; abs, max, min, clip, comparisons, `where`, floor and sign;
and `cond` and `scan`. That covers the usual activations, softmax and LayerNorm. Any other primitive is
refused by name. The calls work in float64 whatever JAX's setting, allow for rounding, and run outside `jit`.
"""

from hkjax._certify.functions import maximum, mean, variation
from hkjax._certify.result import Bracket
from hkjax._certify.sign_result import SignVerdict
from hkjax._certify.signs import signs

__all__ = ["Bracket", "SignVerdict", "maximum", "mean", "signs", "variation"]
