"""One marginal's distribution function, left limits, tails, atoms and quantiles, from each form in SciPy."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import numpy as np
import scipy

from hkjax._types import ArrayLike

_MIDPOINTS = (np.arange(2**14) + 0.5) / 2**14
_MOST_ATOMS = 2**20


class Distribution(Protocol):
    """A distribution of one variable, such as those of `scipy.stats`."""

    def cdf(self, at: np.ndarray, /) -> np.ndarray: ...


class _WithAtoms(Distribution, Protocol):
    """A distribution with a mass function."""

    def pmf(self, at: ArrayLike, /) -> np.ndarray: ...


_PlainCdf = Callable[..., ArrayLike]  # of an array, or of one number
Marginal = Distribution | _PlainCdf


def cdf(marginal: Marginal, at: np.ndarray, closed: bool) -> np.ndarray:
    """P(X ≤ at) if closed, and P(X < at) otherwise, at finite points."""
    # Between their atoms, SciPy's discrete CDFs may be interpolated or NaN. So they are read at the atoms.
    if lattice := _lattice(marginal):
        return _discrete_cdf(lattice, at, closed)
    if is_discrete(marginal):
        atomic = cast(_WithAtoms, marginal)
        return atomic.cdf(at) - (0 if closed else atomic.pmf(at))
    if not closed:
        # XLA would flush the subnormal number below zero back to zero.
        at = np.minimum(np.nextafter(at, -np.inf), at - np.finfo(np.float64).tiny)
    function = marginal.cdf if hasattr(marginal, "cdf") else marginal
    return _call_elementwise(function, at)


def tails(marginal: Marginal, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """P(X ≤ at) and P(X > at), each from its own function if there is one, so that a small one has digits."""
    if lattice := _lattice(marginal):
        steps = np.floor(at - lattice.shift)
        return lattice.call("cdf", steps), lattice.call("ccdf" if hasattr(marginal, "ccdf") else "sf", steps)
    below = cdf(marginal, at, closed=True)
    survival = getattr(marginal, "sf", None) or getattr(marginal, "ccdf", None)
    return below, 1 - below if survival is None else _call_elementwise(survival, at)


def mass_around(marginal: Marginal, at: float) -> float:
    """The nearest atom's mass, or the larger of the density and the tail. Past a tail's end it is zero."""
    with np.errstate(all="ignore"):
        if lattice := _lattice(marginal):
            return float(lattice.call("pmf", np.round(at - lattice.shift)))
        density = marginal.pdf(at) if hasattr(marginal, "pdf") else 0
        return float(np.fmax(density, np.min(tails(marginal, np.array([at])))))


def atoms(marginal: Marginal, lower: float, upper: float) -> tuple[np.ndarray, np.ndarray] | None:
    """The places and masses of a discrete SciPy distribution between these ends, unless they are too many."""
    if not (lattice := _lattice(marginal)):
        return None
    if hasattr(lattice.family, "xk"):  # given as a table of values
        return lattice.family.xk + lattice.shift, lattice.family.pk
    if upper - lower > _MOST_ATOMS:
        return None
    steps = np.arange(np.floor(lower - lattice.shift), np.ceil(upper - lattice.shift) + 1)
    return steps + lattice.shift, lattice.call("pmf", steps)


def is_discrete(marginal: Marginal) -> bool:
    """Whether the marginal says that it has atoms alone."""
    return bool(_lattice(marginal)) or (hasattr(marginal, "pmf") and not hasattr(marginal, "pdf"))


def quantile(marginal: Marginal, shares: np.ndarray) -> np.ndarray:
    """The least x with P(X ≤ x) ≥ share, for shares inside (0, 1)."""
    if inverse := getattr(marginal, "ppf", None) or getattr(marginal, "icdf", None):
        return np.asarray(inverse(shares), np.float64)

    def is_past(at: np.ndarray, shares: np.ndarray) -> np.ndarray:
        return np.where(cdf(marginal, at.ravel(), closed=True).reshape(at.shape) >= shares, 1.0, -1.0)

    from scipy.optimize import elementwise

    bracket = elementwise.bracket_root(is_past, 0.0, args=(shares,)).bracket
    return elementwise.find_root(is_past, bracket, args=(shares,), tolerances={"xatol": 1e-30}).bracket[1]


def deviation(marginal: Marginal) -> float:
    """The standard deviation. For a plain CDF it is that of its quantiles, which leaves out the far tails."""
    if own := getattr(marginal, "std", None) or getattr(marginal, "standard_deviation", None):
        return float(own())
    return float(quantile(marginal, _MIDPOINTS).std())


def support(marginal: Marginal) -> tuple[float, float]:
    """Its two ends, or for a plain CDF, quantiles far out."""
    has_own = hasattr(marginal, "support")
    lower, upper = marginal.support() if has_own else quantile(marginal, np.array([1e-12, 1 - 1e-12]))  # type: ignore[union-attr]
    return float(lower), float(upper)


class _Lattice(NamedTuple):
    """A discrete SciPy distribution, which is read without its shift, since SciPy would round that."""

    family: "scipy.stats.rv_discrete"
    shapes: tuple[ArrayLike, ...]
    keywords: dict[str, ArrayLike]
    shift: float

    def call(self, method: str, steps: np.ndarray) -> np.ndarray:
        return getattr(self.family, method)(steps, *self.shapes, **self.keywords)


def _lattice(marginal: Marginal) -> _Lattice | None:
    family = cast(scipy.stats.rv_discrete, getattr(marginal, "dist", marginal))
    if not isinstance(family, scipy.stats.rv_discrete):
        # SciPy's newer classes all have both methods. A discrete one's density is infinite at its atoms.
        if not (hasattr(marginal, "pmf") and hasattr(marginal, "pdf")):
            return None
        median = family.median()
        return _Lattice(family, (), {}, 0.0) if np.isinf(family.pdf(median)) and family.pmf(median) else None
    arguments = getattr(marginal, "args", ())
    keywords = dict(getattr(marginal, "kwds", {}))
    shapes, rest = arguments[: family.numargs], arguments[family.numargs :]
    shift = float(rest[0] if rest else keywords.pop("loc", 0))
    return _Lattice(family, shapes, keywords, shift)


def _discrete_cdf(lattice: _Lattice, at: np.ndarray, closed: bool) -> np.ndarray:
    family, shift = lattice.family, lattice.shift
    if hasattr(family, "xk"):  # given as a table of values
        midpoints = (family.xk[1:] + family.xk[:-1]) / 2
        nearest = np.searchsorted(midpoints, at - shift)
        is_past = _is_past(at, family.xk[nearest] + shift, shift, closed)
        mass_before = np.append(0, np.cumsum(family.pk))
        return mass_before[nearest + is_past]
    atoms = np.round(at - shift)
    is_past = _is_past(at, atoms + shift, shift, closed)
    last_held = np.where(is_past, atoms, atoms - 1)
    return lattice.call("cdf", last_held)


def _is_past(at: np.ndarray, atoms: np.ndarray, shift: float, closed: bool) -> np.ndarray:
    """Whether each interval holds its nearest atom."""
    # An atom such as 2 + 0.3 is no float, so it stands for any of its roundings, in float32 too.
    slack = 0 if shift.is_integer() else 2 * np.spacing(np.abs(atoms) + abs(shift))
    with np.errstate(over="ignore"):
        is_rounding = (atoms != np.round(atoms)) & (at != np.round(at)) & (at == atoms.astype(np.float32))
    is_on_atom = is_rounding | (np.abs(at - atoms) <= slack)
    return np.where(is_on_atom, closed, at > atoms)


def _call_elementwise(function: _PlainCdf, at: np.ndarray) -> np.ndarray:
    try:
        return np.asarray(function(at), np.float64).reshape(at.shape)
    except (TypeError, ValueError):  # written for one number, with `math` or `if`
        return np.array([function(value) for value in at], np.float64)
