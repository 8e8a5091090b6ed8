"""The linear regions of ReLU and leaky-ReLU nets, and the exact quantities that follow from them.

A `network` is an NNX or bound Linen module, or a function of one example, made of dense or small
convolutional layers; or a list of `(kernel, bias)` pairs, taken as an MLP with `activation` (ReLU by
default) after every layer but the last. Linen variables are taken so only if `activation` is given.
"""

from hkjax._relu.bounds import lipschitz_variation_bound, polynomial_lipschitz_bound, variation_bound
from hkjax._relu.local import AffineMap, activation_pattern, local_affine
from hkjax._relu.regions import LinearRegions, Region, linear_regions
from hkjax._relu.variation import ExactVariation

__all__ = [
    "AffineMap",
    "ExactVariation",
    "LinearRegions",
    "Region",
    "activation_pattern",
    "linear_regions",
    "lipschitz_variation_bound",
    "local_affine",
    "polynomial_lipschitz_bound",
    "variation_bound",
]
