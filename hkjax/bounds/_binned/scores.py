"""How several outputs, which are class scores, count towards C."""

from hkjax._arrays import array_library
from hkjax._types import Array


def contraction(num_outputs: int) -> int:
    """C's factor: √2 from the margin's slope, and √2 from the vector contraction."""
    return 2 if num_outputs > 2 else 1


def without_common_part(scores: Array) -> Array:
    """Class scores, or their coefficients, less a part common to all classes, which no margin sees."""
    if scores.shape[-1] <= 2:
        return scores if scores.shape[-1] == 1 else scores[..., 1:] - scores[..., :1]
    return scores - array_library(scores).median(scores, axis=-1, keepdims=True)
