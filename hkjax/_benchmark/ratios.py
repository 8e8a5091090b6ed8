"""hkjax's times over those of the best peer in the same run."""

import math

import numpy as np

from hkjax._benchmark.timing import CaseFigures, Timing
from hkjax._benchmark.works import LADDER


def best_peer(result: CaseFigures) -> Timing | None:
    """The one that is fastest in later calls."""
    peers = [timing for method, timing in result["methods"].items() if not method.startswith("hkjax")]
    return min(peers, key=lambda timing: timing["later_s"], default=None)


def over_peer(result: CaseFigures, method: str, is_first: bool = False) -> float:
    """At an equal number of points; NaN if either was not timed."""
    ours, peer = result["methods"].get(method), best_peer(result)
    if ours is None or peer is None:
        return math.nan
    return ours["first_s"] / peer["first_s"] if is_first else ours["later_s"] / peer["later_s"]


def at_equal_error(result: CaseFigures) -> float:
    """For later calls; NaN unless a run is as accurate as the peer.

    The time is interpolated between the runs of `LADDER`, and is never less than that of the shortest.
    """
    peer, runs = best_peer(result), [result["methods"][name] for name in LADDER if name in result["methods"]]
    measured = sorted((run["error"], run["later_s"]) for run in runs if run["error"])
    if peer is None or not peer["error"] or not measured:
        return math.nan
    errors, seconds = np.log(measured).T
    return math.exp(np.interp(math.log(peer["error"]), errors, seconds, left=math.nan)) / peer["later_s"]
