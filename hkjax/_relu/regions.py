"""The linear regions of a net on an interval or a rectangle, and what follows from them."""

import dataclasses
import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from hkjax._box import Box, Domain, as_anchor
from hkjax._chart import as_chart, as_wave_vectors
from hkjax._checks import as_count, check_concrete
from hkjax._claims import Kind
from hkjax._errors import NotApplicableError
from hkjax._relu.cutting import cut_square
from hkjax._relu.fourier import transform_on_square
from hkjax._relu.mesh import Mesh
from hkjax._relu.net import Stage, compose, evaluate, linearise, pattern, read_exact_stages
from hkjax._relu.variation import ExactVariation, mean_slope, mixed_variation, variation_on_line
from hkjax._stored import stored
from hkjax._types import ActivationLike, Anchor, Array, ArrayLike, Network, Subset

_ROWS_AT_ONCE = 2048


@stored
@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    """A convex piece of the domain on which the net is `t @ kernel + bias`.

    Attributes:
        vertices: the two ends of an interval, or a polygon's corners anticlockwise; shaped (count, d).
        volume: its length or area.
        kernel: shaped (d, outputs).
        bias: shaped (outputs,).
        pattern: for each layer with an activation, which units are positive here.

    Examples:
        >>> from hkjax import relu
        >>> hinge = [([[1.0]], [-0.25]), ([[2.0]], [0.0])]  # 2 relu(x - 0.25)
        >>> region = relu.linear_regions(hinge, 1)[1]
        >>> region.vertices.ravel(), region.kernel, region.bias
        (array([0.25, 1.  ]), array([[2.]]), array([-0.5]))
    """

    vertices: np.ndarray
    volume: float
    kernel: np.ndarray
    bias: np.ndarray
    pattern: tuple[np.ndarray, ...]

    kind = Kind.EXACT

    def __repr__(self) -> str:
        active = sum(layer.sum() for layer in self.pattern)
        units = sum(layer.size for layer in self.pattern)
        shape = f"{len(self.vertices)} vertices, volume {self.volume:.4g}"
        return f"Region(exact: {shape}, {active} of {units} units active)"


@stored
class LinearRegions:
    """What `linear_regions` returns: a sequence of `Region`, ordered by their centres' first coordinate.

    There is one region for each activation pattern, so neighbours may share an affine map. The
    methods are exact up to float64 rounding, and in the coordinates of the domain.

    Examples:
        >>> from hkjax import relu
        >>> ridge = [([[3.0], [4.0]], [-1.0]), ([[1.0]], [0.0])]  # relu(3 x0 + 4 x1 - 1)
        >>> regions = relu.linear_regions(ridge, 2)
        >>> len(regions), regions.lipschitz_constant()
        (2, 5.0)
    """

    kind = Kind.EXACT

    def __init__(self, stages: Sequence[Stage], box: Box, max_regions: int) -> None:
        # Everything is held on the unit square. An interval gets a second axis that the net ignores.
        self._box = box
        self._lower, self._width = np.ravel(box.lower), np.ravel(box.width)
        square_to_box = np.eye(2, box.dim) * self._width
        self._stages = compose(square_to_box, self._lower, stages)
        self._mesh = cut_square(self._stages, max_regions)
        self._centres = self._mesh.centres()
        self._areas = self._mesh.areas()

        outputs = [evaluate(self._stages, points)[0] for points in _chunks(self._mesh.points)]
        self._values = np.concatenate(outputs)  # (vertices, outputs)
        pieces = [linearise(self._stages, points) for points in _chunks(self._centres)]
        self._centre_values = np.concatenate([values for values, _ in pieces])  # (faces, outputs)
        self._gradients = np.concatenate([gradients for _, gradients in pieces])  # (faces, 2, outputs)

        # lexsort takes its last key first.
        self._order = np.lexsort(self._centres.T[::-1])
        self._corners, self._first_corner = _corners_by_face(self._mesh, self._centres)
        self._check_resolved()

    def __len__(self) -> int:
        return self._mesh.num_faces

    def __getitem__(self, index: int) -> Region:
        face = self._order[operator.index(index)]
        dim = self._box.dim
        start, stop = self._first_corner[face], self._first_corner[face + 1]
        corners = self._mesh.points[self._corners[start:stop]]
        if dim == 1:
            corners = np.array([[corners[:, 0].min()], [corners[:, 0].max()]])
        kernel = self._in_domain_units(self._gradients[face])
        centre = self._lower + self._width * self._centres[face, :dim]
        positive = pattern(self._stages, self._centres[face])
        return Region(
            vertices=self._lower + self._width * corners,
            volume=float(self._areas[face] * self._width.prod()),
            kernel=kernel,
            bias=self._centre_values[face] - centre @ kernel,
            pattern=tuple(np.asarray(layer) for layer in positive),
        )

    def __iter__(self) -> Iterator[Region]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        sides = " × ".join(f"[{a:g}, {a + w:g}]" for a, w in zip(self._lower, self._width, strict=True))
        return f"LinearRegions({len(self):,} exact regions on {sides})"

    def lipschitz_constant(self) -> float:
        """The exact Lipschitz constant on the domain, in 2-norms: the largest norm of a region's kernel."""
        kernels = self._in_domain_units(self._gradients)
        return float(np.linalg.norm(kernels, 2, axis=(1, 2)).max())

    def hardy_krause(self, anchor: Anchor = "upper") -> ExactVariation:
        """The exact Hardy–Krause variation, added over the outputs.

        A first-order term is the total variation along a line through the anchor. The second-order
        term, the Vitali variation, is Σ_edges |jump of ∂f/∂x0| × the edge's extent in x0.

        Args:
            anchor: "upper", "lower", a point of the domain, or None for the unanchored variation.
        """
        # Stretching an axis changes no variation, so the unit square's is the domain's.
        mesh = self._mesh
        axes = range(self._box.dim)
        terms: dict[Subset, float]
        point = as_anchor(anchor, self._box)
        if point is None:
            terms = {(axis,): mean_slope(mesh, self._gradients, axis) for axis in axes}
        else:
            unit = self._on_square(point)
            terms = {(axis,): variation_on_line(mesh, self._values, axis, unit[1 - axis]) for axis in axes}
        if self._box.dim == 2:
            terms[0, 1] = mixed_variation(mesh, self._gradients)
        return ExactVariation(terms)

    def fourier_transform(self, k: ArrayLike) -> np.ndarray:
        """The exact F(k) = ∫ f(x) exp(−i k·x) dx over the domain, boundary term included.

        Args:
            k: angular frequencies: any array of numbers for d = 1, or of pairs for d = 2. Zero is fine.

        Returns:
            A complex number for each frequency, with a last axis of outputs if there are several.
        """
        vectors = np.asarray(as_wave_vectors(k, self._box.dim), np.float64)
        flat = vectors.reshape(-1, self._box.dim)
        on_square = (flat * self._width) @ np.eye(self._box.dim, 2)
        transform = transform_on_square(self._mesh, self._values, self._gradients, on_square)
        # Substituting x = lower + width × u brings out the volume and the phase at the lower corner.
        transform *= self._width.prod() * np.exp(-1j * (flat @ self._lower))[:, None]
        outputs = transform.shape[1:] if transform.shape[1] > 1 else ()
        return transform.reshape(vectors.shape[:-1] + outputs)

    def _in_domain_units(self, gradients: np.ndarray) -> np.ndarray:
        # Along a side of zero width the gradient is zero already.
        return gradients[..., : self._box.dim, :] / np.where(self._width > 0, self._width, 1)[:, None]

    def _on_square(self, point: Array) -> np.ndarray:
        unit = (point.ravel() - self._lower) / np.where(self._width > 0, self._width, 1)
        return np.clip(unit, 0, 1) @ np.eye(self._box.dim, 2)

    def _check_resolved(self) -> None:
        """Refuse a net whose affine maps miss it at a vertex: a region was too thin to be found."""
        face, vertex, _ = self._mesh.half_edges()
        offsets = self._mesh.points[vertex] - self._centres[face]
        predicted = self._centre_values[face] + np.einsum("vj,vjo->vo", offsets, self._gradients[face])
        error = np.abs(predicted - self._values[vertex]).max(axis=0)
        # Rounding scales with the terms that add up to an output, which may be far larger than it.
        terms = np.ones(2)
        for stage in self._stages:
            terms = (terms @ np.abs(stage.kernel) + np.abs(stage.bias)) * stage.steepest
        allowed = 1e-6 * np.abs(self._values).max(axis=0) + 8 * np.finfo(float).eps * terms
        if not (error <= allowed).all():
            raise NotApplicableError(
                "network has kinks closer together than float64 resolves on this domain (about 1e-12 of "
                "its width), or values that overflow. Take a smaller box."
            )


def linear_regions(
    network: Network,
    domain: Domain,
    *,
    origin: ArrayLike | None = None,
    directions: ArrayLike | None = None,
    activation: ActivationLike = None,
    max_regions: int = 100_000,
) -> LinearRegions:
    """Find every region of an interval or a rectangle on which a ReLU or leaky-ReLU net is affine.

    It works in float64 with NumPy, so it runs outside `jit`.

    Args:
        network: an NNX module, Linen variables, or a list of `(kernel, bias)` pairs.
        domain: a Box with one or two coordinates, or 1 or 2 for the unit interval or square.
        origin, directions: for a net with more inputs, take it on the line or plane
            `origin + t @ directions`, with t in `domain`.
        activation: such as `jax.nn.leaky_relu`. Linen variables need it, and a list has ReLU by default.
        max_regions: stop with a ValueError as soon as there are more regions than this.

    Examples:
        >>> from hkjax import relu
        >>> ridge = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])]  # relu(x0 + x1 - 1)
        >>> relu.linear_regions(ridge, 2).hardy_krause()
        ExactVariation(3, exact)
        >>> relu.linear_regions(ridge, 1, origin=[0, 0], directions=[1, 1])
        LinearRegions(2 exact regions on [0, 1])
    """
    chart = as_chart(domain, origin, directions)
    max_regions = as_count("max_regions", max_regions)
    if chart.box.dim > 2:
        raise NotApplicableError(
            f"domain has {chart.box.dim} coordinates, and regions are found for one or two. "
            "Take a line or a plane through the input, with origin= and directions=."
        )
    stages = read_exact_stages(network, chart.input_shape, activation)
    check_concrete("domain", chart.box, chart.origin, chart.directions)
    if chart.origin is not None and chart.directions is not None:
        stages = compose(chart.directions, chart.origin.ravel(), stages)
    box = Box(np.asarray(chart.box.lower, np.float64), np.asarray(chart.box.upper, np.float64))
    return LinearRegions(stages, box, max_regions)


def _chunks(points: np.ndarray) -> list[np.ndarray]:
    return np.array_split(points, math.ceil(len(points) / _ROWS_AT_ONCE))


def _corners_by_face(mesh: Mesh, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The faces' vertices, anticlockwise and face after face, and where each face's run starts."""
    face, vertex, _ = mesh.half_edges()
    offsets = mesh.points[vertex] - centres[face]
    # A face is convex, so its corners are in order of their angle round its centre.
    angles = np.arctan2(offsets[:, 1], offsets[:, 0])
    order = np.lexsort((angles, face))
    starts = np.append(0, np.cumsum(np.bincount(face)))
    return vertex[order], starts
