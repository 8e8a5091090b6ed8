"""The probability measures that a point set is compared with."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import ClassVar, overload

import jax
import numpy as np
import scipy

from hkjax._arrays import is_concrete
from hkjax._box import Box, Domain, as_box, check_columns, check_inside, flat_corners
from hkjax._checks import as_examples, check_concrete, replicated
from hkjax._columns import is_frame
from hkjax._data.classes import Classes
from hkjax._data.columns import Names, check_same_order, column_names
from hkjax._data.frames import Header, read_frame
from hkjax._data.tables import Schema, Table, read_table
from hkjax._discrepancy.marginals import Marginal, cdf, is_discrete, quantile
from hkjax._promotion import standard_promotion
from hkjax._stored import stored
from hkjax._types import Array, ArrayLike

_CDF_TOLERANCE = 1e-12
_LOG2_DRAWS = 12


@stored
@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Product:
    """Independent coordinates with the given marginals: μ(x ≤ t) = Π F_j(t_j). Atoms are allowed.

    Args:
        marginals: for each coordinate, a `scipy.stats` distribution or a CDF. A plain CDF is called
            on float64 arrays, and its left limits are read at the next float below.
        domain: a box that holds all the mass. By default the distributions' support, if it is bounded.

    Examples:
        >>> import hkjax.measures, scipy.stats
        >>> hkjax.measures.Product([scipy.stats.beta(2, 5), scipy.stats.binom(3, 0.5)]).domain.upper
        array([1., 3.])
    """

    marginals: Sequence[Marginal]
    domain: Box | None = None

    def __init__(self, marginals: Sequence[Marginal], domain: Domain | None = None) -> None:
        listed = tuple(marginals) if isinstance(marginals, Sequence) else ()
        if not listed or not all(hasattr(each, "cdf") or callable(each) for each in listed):
            raise TypeError(
                "marginals must be a list with a CDF or a scipy.stats distribution for each coordinate, "
                f"got {marginals!r}."
            )
        object.__setattr__(self, "marginals", listed)
        if domain is None:
            object.__setattr__(self, "domain", _bounded_support(listed))
        else:
            box = _as_concrete_box(domain)
            object.__setattr__(self, "domain", box)
            self._check_mass_inside(box)

    def __repr__(self) -> str:
        return f"Product({len(self.marginals)} marginals on {self.domain!r})"

    def _check_mass_inside(self, box: Box) -> None:
        if box.dim != len(self.marginals):
            raise ValueError(
                f"domain has {box.dim} coordinates but there are {len(self.marginals)} marginals."
            )
        for axis, (lower, upper) in enumerate(zip(*flat_corners(box), strict=True)):
            inside = marginal_cdf(self, axis, upper, closed=True) - marginal_cdf(
                self, axis, lower, closed=False
            )
            if inside < 1 - _CDF_TOLERANCE:
                raise ValueError(
                    f"domain holds only {inside:.12g} of marginal {axis}'s mass. "
                    "Widen it, or truncate the marginal."
                )


@dataclasses.dataclass(frozen=True, eq=False, repr=False, init=False)
class _Reference:
    """A measure known through a finite sample."""

    points: np.ndarray
    domain: Box | None = None
    _columns: ClassVar[Names] = ()
    _schema: ClassVar[Schema | None] = None  # which columns are discrete, and what their codes stand for

    def __init__(self, points: ArrayLike, domain: Domain | None = None) -> None:
        object.__setattr__(self, "_columns", column_names(points))
        examples = as_examples("points", points, concrete=True)
        box = None if domain is None else _as_concrete_box(domain)
        if box is not None:
            check_columns("points", self._columns, box)
            _check_fit("points", examples, box)
        object.__setattr__(self, "_schema", _schema_of(points))
        object.__setattr__(self, "points", examples)
        object.__setattr__(self, "domain", box)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.points)} points, domain={self.domain})"


def _schema_of(points: ArrayLike) -> Schema | None:
    """That of a table, unless its names repeat."""
    names = column_names(points)
    if len(set(names)) < len(names):
        return None
    return read_table("points", list(points) if isinstance(points, tuple) else points).schema.without_frames()


@stored
class Empirical(_Reference):
    """A finite population: mass 1/N on each of the N reference points.

    Args:
        points: the population, examples along the first axis.
        domain: a box that holds it. By default the smallest around it and the points it is compared with.

    Examples:
        >>> import hkjax, hkjax.measures
        >>> hkjax.star_discrepancy([0, 1], hkjax.measures.Empirical([0, 1, 2, 3])).upper
        0.5
    """


@stored
class HeldOut(_Reference):
    """An unknown measure, of which the N reference points R are an iid sample.

    With probability 1 − δ over R, `D*(S, μ) ≤ D*(S, R) + sqrt(ln(1/δ) / (2N))`. The points S
    may be any design, provided that they were chosen without looking at R.

    Args:
        points: the held-out sample, examples along the first axis.
        domain: a box that holds the whole measure, not only the sample. `koksma_hlawka` needs it.

    Examples:
        >>> import hkjax, hkjax.measures, numpy as np
        >>> held_out = hkjax.measures.HeldOut(np.random.default_rng(0).random(5000))
        >>> hkjax.star_discrepancy([0.25, 0.75], held_out, delta=0.01).confidence
        0.99
    """


@stored
@dataclasses.dataclass(frozen=True, eq=False, init=False)
class Unknown:
    """An unknown measure, of which the points themselves are an iid sample.

    With probability 1 − δ, D* ≤ min_m (d−1)/m + sqrt(((d−1) ln m + ln(2/δ)) / (2n)).

    Args:
        domain: a box that holds the whole measure, not only the sample. `koksma_hlawka` needs it.

    Examples:
        >>> import hkjax, hkjax.measures, numpy as np
        >>> x = np.random.default_rng(0).normal(size=(200, 2))
        >>> round(hkjax.star_discrepancy(x, hkjax.measures.Unknown()).upper, 3)
        0.154
    """

    domain: Box | None = None

    def __init__(self, domain: Domain | None = None) -> None:
        object.__setattr__(self, "domain", None if domain is None else _as_concrete_box(domain))


# A Box stands for the uniform measure on it.
Measure = Box | Product | Empirical | HeldOut | Unknown
# An integer d is uniform on the unit cube, and so is None, in the points' own dimension.
MeasureLike = Measure | int | None


@overload
def read_points(points: ArrayLike, measure: object, *, name: str = ...) -> np.ndarray: ...
@overload
def read_points(points: ArrayLike, measure: object, *, name: str = ..., concrete: bool) -> Array: ...
def read_points(points: ArrayLike, measure: object, *, name: str = "points", concrete: bool = True) -> Array:
    """The points as an array, unless their columns or categories are in another order than the measure's."""
    names = column_names(points)
    if isinstance(measure, _Reference):
        check_same_order(name, names, "measure", measure._columns)
        _check_same_codes(name, points, measure)
    if isinstance(box := getattr(measure, "domain", measure), Box):
        check_columns(name, names, box)
    return replicated(as_examples(name, points, concrete=concrete))


def _header_of(measure: object) -> Header | None:
    return measure._schema.leaves[0].header if isinstance(measure, _Reference) and measure._schema else None


def check_same_classes(measure: object, classes: Classes | None) -> None:
    """Refuse a measure whose last column declares the labels' classes in another order."""
    header = _header_of(measure)
    declared = header.levels.get(header.names[-1]) if header else None
    if classes is not None and declared is not None and tuple(declared) != classes.names:
        raise ValueError(
            f"measure's last column has the categories {declared[:8]}, but the labels have the classes "
            f"{list(classes.names[:8])}, so their codes differ. Declare the same ones for both."
        )


def _check_same_codes(name: str, points: ArrayLike, measure: _Reference) -> None:
    header = _header_of(measure)
    if not (header and header.levels and is_frame(points)):
        return
    frame = read_frame(name, points)
    frame.check_declared()
    # The measure may have labels after the inputs.
    for column, title, other in zip(frame.columns, frame.names, header.names, strict=False):
        own, others = frame.levels.get(title), header.levels.get(other)
        if own and others and own != others:
            raise ValueError(
                f"{column.where} has the categories {own[:8]}, but measure has {others[:8]}, so their codes "
                "differ. Declare the same ones for both."
            )


def as_measure(measure: object, points: Array) -> Measure:
    """The measure, checked against the points. None is uniform on the unit cube."""
    dim = points[0].size
    if measure is None or isinstance(measure, numbers.Integral):
        measure = as_box(dim if measure is None else measure, "measure")
    if not isinstance(measure, Measure):
        raise TypeError(
            "measure must be a Box or a dimension (uniform), or one of hkjax.measures; "
            f"got {type(measure).__name__}. Wrap distributions in Product, and a sample in Empirical "
            "or HeldOut."
        )
    if isinstance(measure, Product):
        _check_dim("points", dim, len(measure.marginals))
    if isinstance(measure, _Reference):
        _check_dim("points", dim, measure.points[0].size)
    if (domain := stated_domain(measure)) is not None:
        _check_fit("points", points, domain)
    return measure


def as_joint_measure(measure: object, x: np.ndarray, y: np.ndarray | None) -> tuple[Measure, np.ndarray]:
    """The checked measure and its points: the inputs, each followed by its label if there are any."""
    if y is None:
        return as_measure(measure, x), x
    points = np.concatenate([x.reshape(len(x), -1), y.reshape(len(y), -1)], axis=1)
    try:
        return as_measure(measure, points), points
    except ValueError as error:
        raise ValueError(
            f"measure does not fit the data. With labels it is the measure of x followed by y, here "
            f"{x[0].size} + {y[0].size} coordinates: {error}"
        ) from None


def with_one_hot_classes(measure: MeasureLike, num_inputs: int, classes: np.ndarray) -> MeasureLike:
    """A measure of x followed by a class, as one of x followed by the class's one-hot row.

    None for a product measure, whose rows would not be one. A measure of any other size is left as it is.
    """
    if isinstance(measure, numbers.Integral | Box | Product):
        dim = len(measure.marginals) if isinstance(measure, Product) else as_box(measure, "measure").dim
        return None if dim == num_inputs + 1 else measure
    domain = getattr(measure, "domain", None)
    if domain is not None and domain.dim == num_inputs + 1:
        lower, upper = flat_corners(domain)
        zeros = np.zeros(len(classes))
        domain = Box(np.append(lower[:-1], zeros), np.append(upper[:-1], zeros + 1))
    if isinstance(measure, Unknown):
        return Unknown(domain)
    if not isinstance(measure, _Reference) or measure.points[0].size != num_inputs + 1:
        return measure
    rows = measure.points.reshape(len(measure.points), -1)
    inputs, labels = rows[:, :-1], rows[:, -1:]
    if not np.isin(labels, classes).all():
        raise ValueError(f"measure's last column must hold the classes {classes.tolist()}, as the labels do.")
    return type(measure)(np.hstack([inputs, labels == classes]), domain)


def stated_domain(measure: Measure) -> Box | None:
    """The box that is known to hold the measure, if there is one."""
    return measure if isinstance(measure, Box) else measure.domain


def required_domain(measure: Measure, points: Array) -> Box:
    """A box that holds both the measure and the points."""
    if (domain := stated_domain(measure)) is not None:
        return domain
    if isinstance(measure, Empirical) and is_concrete(points):
        return Box.from_data(np.concatenate([points, measure.points.reshape(-1, *points.shape[1:])]))
    raise ValueError(
        f"measure has no domain. Pass {type(measure).__name__}(..., domain=Box(lower, upper)) with a box "
        "that holds the whole measure, not only the sample; truncate an unbounded distribution."
    )


def marginal_cdf(measure: Box | Product, axis: int, at: ArrayLike, closed: bool) -> np.ndarray:
    """P(X_axis ≤ at) if closed, and P(X_axis < at) otherwise. Infinite arguments are allowed."""
    at = np.asarray(at, np.float64)
    if isinstance(measure, Box):
        lower, upper = (corner[axis] for corner in flat_corners(measure))
        if lower == upper:
            return (at >= lower if closed else at > lower).astype(np.float64)
        return np.clip((at - lower) / (upper - lower), 0, 1)
    marginal = measure.marginals[axis]
    lower, upper = -np.inf, np.inf
    # A plain CDF need only be right on the domain, as x ↦ x² is on [0, 1].
    if measure.domain is not None and not hasattr(marginal, "support"):
        lower, upper = (corner[axis] for corner in flat_corners(measure.domain))
    is_beyond = at > upper if np.isfinite(upper) else at == np.inf
    values = np.array(is_beyond, np.float64)
    inside = np.isfinite(at) & (lower <= at) & (at <= upper)
    if inside.any():
        values[inside] = _checked_cdf(marginal, axis, at[inside], closed, lower)
    return values


def _checked_cdf(marginal: Marginal, axis: int, at: np.ndarray, closed: bool, lower: float) -> np.ndarray:
    # x64 is for CDFs that are written in JAX.
    with jax.enable_x64(True), standard_promotion(), np.errstate(invalid="ignore"):
        values = cdf(marginal, at, closed)
    # The left limit at the domain's lower end is read outside it, where √x has no value.
    values = np.where(np.isnan(values) & (at == lower) & (not closed), 0, values)
    rising = values[np.argsort(at)]
    if not (np.diff(rising, prepend=0, append=1) >= -_CDF_TOLERANCE).all():
        raise ValueError(
            f"marginals[{axis}] is not a CDF at the points: it must rise from 0 to 1, without NaN. "
            "Check its parameters, and clip it outside its support."
        )
    return np.clip(values, 0, 1)


def _bounded_support(marginals: Sequence[Marginal]) -> Box | None:
    supports = [getattr(each, "support", None) for each in marginals]
    methods = [support for support in supports if callable(support)]
    if len(methods) < len(marginals):
        return None
    ends = np.array([support() for support in methods], np.float64)  # (d, 2)
    return Box(*ends.T) if np.isfinite(ends).all() else None


def _as_concrete_box(domain: object) -> Box:
    check_concrete("The measure's box", domain)
    return as_box(domain)


def _check_dim(name: str, dim: int, expected: int) -> None:
    if dim != expected:
        raise ValueError(
            f"{name} has {dim} coordinates per example, but the measure has {expected}. "
            "Put examples along the first axis."
        )


def _check_fit(name: str, points: Array, box: Box) -> None:
    _check_dim(name, points[0].size, box.dim)
    check_inside(name, points.reshape(len(points), *box.shape), box)


def as_rows(measure: object, name: str) -> Table | None:
    """A measure's reference points, or fixed draws from its marginals. None for anything else."""
    if isinstance(measure, Unknown):
        raise TypeError(
            f"{name} is an Unknown measure, which has no points to draw. Pass the rows themselves."
        )
    if isinstance(measure, _Reference):
        table = read_table(name, measure.points)
        return Table(table.rows, measure._schema or dataclasses.replace(table.schema, names=measure._columns))
    if not isinstance(measure, Product):
        return None
    unit = scipy.stats.qmc.Sobol(len(measure.marginals), rng=0).random_base2(_LOG2_DRAWS)
    rows = [quantile(each, shares) for each, shares in zip(measure.marginals, unit.T, strict=True)]
    return Table(
        np.transpose(rows), Schema.of_array((len(rows),), (), tuple(map(is_discrete, measure.marginals)))
    )
