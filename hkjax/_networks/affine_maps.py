"""What each segment of a computation is: weights, a fixed affine map, an activation, or not covered."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from hkjax._jaxpr.registry import Form, Role, label
from hkjax._networks.activations import Activation, Map, compose, recognise
from hkjax._networks.convolutions import convolution_norm_bound, convolve
from hkjax._networks.segments import Constant, Node, Segment, UnsupportedArchitectureError, Varying
from hkjax._types import Array, Numeric


@dataclasses.dataclass(frozen=True)
class AffineStep:
    """One affine map on flattened values, `linear(x) + shift`.

    Attributes:
        squared: the linear map with each of its coefficients squared.
        norm_bound: computes an upper bound on the linear map's norm.
        weights: the trained array, for a dense or convolutional step.
        matrix: the (in, out) matrix, if the step is one dense product.
        kind: "weights", "shift", "scale", or "move" (each output is a copy of one input, or zero).
    """

    kind: str
    sizes: tuple[int, int]
    linear: Map = lambda x: x
    squared: Map = lambda x: x
    norm_bound: Callable[[], Numeric] = lambda: 1.0
    shift: Array | None = None
    weights: Array | None = None
    matrix: Array | None = None
    is_fixed: bool = True

    def __call__(self, x: Array) -> Array:
        """Apply the map."""
        y = self.linear(x)
        return y if self.shift is None else operator.add(*_alike(y, self.shift))

    def as_activation(self) -> Activation:
        """The same map, as a part of what lies between two layers."""
        return Activation(
            self.kind, self, self.norm_bound(), count_paths=self.squared, is_fixed=self.is_fixed
        )


def _alike(*arrays: Array) -> list[Array]:
    """The arrays in the widest of their precisions. Weights keep their own, whatever the input's."""
    is_wide = any(array.dtype == np.float64 for array in arrays)
    dtype = np.float64 if is_wide else np.float32
    return [
        x.astype(dtype if isinstance(x, np.ndarray) else jax.dtypes.canonicalize_dtype(dtype)) for x in arrays
    ]


def dense_step(matrix: Array) -> AffineStep:
    """The product with an (in, out) matrix."""
    return AffineStep(
        "weights",
        (matrix.shape[0], matrix.shape[1]),
        lambda x: jnp.matmul(*_alike(x, matrix), precision="highest"),
        lambda x: jnp.matmul(*_alike(x, jnp.square(matrix)), precision="highest"),
        lambda: jnp.linalg.norm(matrix, 2),
        weights=matrix,
        matrix=matrix,
    )


def read_steps(segments: list[Segment]) -> list[AffineStep | Activation]:
    """The segments as affine maps and activations."""
    steps: list[AffineStep | Activation] = []
    for segment in segments:
        step = dataclasses.replace(_read(segment), is_fixed=segment.is_fixed)
        whole = _with_own_factor(steps[-1], step, segment) if steps else None
        steps = [*steps, step] if whole is None else [*steps[:-1], whole]
    return steps


def _with_own_factor(
    before: AffineStep | Activation, step: AffineStep | Activation, segment: Segment
) -> Activation | None:
    """SELU and average pooling end in a factor, which is theirs and not the next layer's."""
    if not (isinstance(before, Activation) and isinstance(step, AffineStep) and step.kind == "scale"):
        return None
    factors = [operand.number for operand in segment.nodes[0].operands if isinstance(operand, Constant)]
    if before.name == "sum_pool":
        return dataclasses.replace(compose([before, step.as_activation()]), name="avg_pool")
    if before.name == "elu" and any(
        factor and math.isclose(factor, 1.0507, rel_tol=1e-5) for factor in factors
    ):
        selu = compose([before, step.as_activation()])
        return dataclasses.replace(selu, name="selu", count_paths=before.count_paths)
    return None


def _read(segment: Segment) -> AffineStep | Activation:
    nodes = [node for node in segment.nodes if not node.is_identity]
    if all(map(_moves_by_fixed_indices, nodes)):
        return _counting_step("move", segment)
    if len(segment.nodes) == 1 and len(nodes[0].parents) == 1 and (step := _read_single(segment)) is not None:
        return step
    keeps_shape = all(node.slot.shape == segment.source.slot.shape for node in segment.nodes)
    if keeps_shape and all(node.record.is_elementwise for node in nodes):
        return recognise(segment)
    raise UnsupportedArchitectureError(
        f"network is not a chain of layers, which this formula needs: {_reason(nodes)}."
    )


def _moves_by_fixed_indices(node: Node) -> bool:
    is_move = node.record.copies_elements or node.record.form is Form.JOIN
    return is_move and all(parent.slot.is_float for parent in node.parents)


def _reason(nodes: list[Node]) -> str:
    names = {node.name for node in nodes}
    if names & {"scan", "while", "cond"}:
        return "it runs layers inside lax control flow. Write the loop in Python"
    if any(node.record.products for node in nodes):
        return (
            "it has a skip connection, parallel branches or a product of activations (as in attention). "
            "Measure each plain part by itself"
        )
    if names & {"reduce_sum", "reduce_max"}:
        return (
            "it normalises across units (LayerNorm, softmax or the like). "
            "If that is the last step, pass the network that returns the logits"
        )
    return f"it uses {', '.join(sorted(map(label, names)))}, which is neither a layer nor an activation"


def _read_single(segment: Segment) -> AffineStep | Activation | None:
    (node,) = segment.nodes
    role = node.record.role
    if role is Role.CONTRACT:
        return _product_step(node)
    if role is Role.CONVOLVE and isinstance(node.operands[1], Constant):
        return _convolution_step(node, _widen(node.operands[1].array))
    if node.record.form is Form.SUM:
        return dataclasses.replace(_counting_step("pool", segment).as_activation(), name="sum_pool")
    if node.record.form is Form.MAXIMUM:
        return _max_pool(segment)
    is_arithmetic = role in (Role.ADD, Role.SUBTRACT, Role.MULTIPLY, Role.DIVIDE, Role.NEGATE)
    if is_arithmetic and node.size == segment.source.size:
        return _arithmetic_step(node)
    return None


def _widen(array: Array) -> jax.Array:
    """The array in JAX's default precision, which is float64 in x64 mode."""
    return jnp.asarray(array, jnp.result_type(complex if jnp.iscomplexobj(array) else float))


def _arithmetic_step(node: Node) -> AffineStep | None:
    sizes, input_is_first = (node.size, node.size), isinstance(node.operands[0], Varying)
    other = [operand.array for operand in node.operands if isinstance(operand, Constant)]
    constant = _widen(other[0]) if other else jnp.asarray(-1.0)
    if constant.size not in (1, node.size):
        constant = jnp.broadcast_to(constant, node.slot.shape)
    constant, role = constant.ravel(), node.record.role
    if role is Role.DIVIDE and not input_is_first:
        return None
    if role is Role.SUBTRACT and not input_is_first:
        return AffineStep("scale", sizes, jnp.negative, shift=constant)
    if role in (Role.ADD, Role.SUBTRACT):
        return AffineStep("shift", sizes, shift=constant if role is Role.ADD else -constant)
    scale = 1 / constant if role is Role.DIVIDE else constant
    return AffineStep(
        "scale", sizes, lambda x: x * scale, lambda x: x * scale**2, lambda: jnp.abs(scale).max()
    )


def _product_step(node: Node) -> AffineStep | None:
    side = int(isinstance(node.operands[1], Constant))
    (source,), constant = node.parents, node.operands[side]
    contracted, batched = node.params["dimension_numbers"]
    if batched[0] or not isinstance(constant, Constant):
        return None
    weights, axes = _widen(constant.array), tuple(contracted[side])
    free = tuple(axis for axis in range(weights.ndim) if axis not in axes)
    matrix = weights.transpose(axes + free).reshape(math.prod(weights.shape[axis] for axis in axes), -1)
    if source.size == len(matrix) and list(contracted[1 - side]) == sorted(contracted[1 - side]):
        return dense_step(matrix)

    def product(x: Array, w: Array) -> jax.Array:
        x = x.reshape(source.slot.shape).astype(w.dtype)
        left, right = (x, w) if side else (w, x)
        return jnp.tensordot(left, right, contracted, precision="highest").ravel()

    return _shared_weights_step(node, weights, product, lambda: jnp.linalg.norm(matrix, 2))


def _convolution_step(node: Node, weights: jax.Array) -> AffineStep | None:
    shape = node.parents[0].slot.shape
    if node.params["batch_group_count"] != 1:
        return None
    return _shared_weights_step(
        node,
        weights,
        lambda x, w: convolve(x.reshape(shape), w, node.params).ravel(),
        lambda: convolution_norm_bound(shape, weights, node.params),
    )


def _shared_weights_step(
    node: Node,
    weights: jax.Array,
    apply: Callable[[Array, jax.Array], jax.Array],
    norm_bound: Callable[[], Numeric],
) -> AffineStep:
    sizes = (node.parents[0].size, node.size)
    return AffineStep(
        "weights",
        sizes,
        lambda x: apply(x, weights),
        lambda x: apply(x, weights**2),
        norm_bound,
        None,
        weights,
    )


def _counting_step(kind: str, segment: Segment) -> AffineStep:
    """A map whose coefficients are all 0 or 1."""
    sizes = (segment.source.size, segment.nodes[-1].size)

    def linear(x: Array) -> Array:
        # The segment rounds to its own precision, so what that loses goes through separately.
        head = x.astype(segment.source.slot.dtype).astype(x.dtype)
        parts = [head, x - head] if x.dtype == np.float64 != segment.source.slot.dtype else [x]
        return functools.reduce(
            operator.add, (jax.jvp(segment, (jnp.zeros_like(x),), (p,))[1] for p in parts)
        )

    def norm_bound() -> jax.Array:
        # Schur's test: the norm is at most the geometric mean of the largest row and column sums.
        return jnp.sqrt(linear(jnp.ones(sizes[0])).max() * _most_uses(linear, sizes[0]))

    return AffineStep(kind, sizes, linear, linear, norm_bound, segment(jnp.zeros(sizes[0])))


def _most_uses(linear: Map, size: int) -> jax.Array:
    """The largest number of outputs that one input enters."""
    return jax.grad(lambda x: linear(x).sum())(jnp.ones(size)).max()


def _max_pool(segment: Segment) -> Activation:
    (node,), shape = segment.nodes, segment.source.slot.shape

    def sum_pool(x: Array) -> Array:
        if node.record.role is Role.EXTREME_ALONG_AXES:
            return x.reshape(shape).sum(node.params["axes"]).ravel()
        return jax.lax.reduce_window(
            x.reshape(shape), np.zeros((), x.dtype), jax.lax.add, **node.params
        ).ravel()

    return Activation(
        "max_pool", segment, jnp.sqrt(_most_uses(sum_pool, segment.source.size)), None, sum_pool
    )
