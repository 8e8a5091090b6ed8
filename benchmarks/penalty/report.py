"""Tables from the saved cells. Each seed's candidate is chosen by its validation loss alone."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np

from benchmarks.penalty.cells import Cell
from benchmarks.penalty.problems import REGRESSION

_BASELINES = ("early_stopping", "l2", "dropout", "jacobian", "group_lasso", "l2_and_group_lasso")

# {method: {problem: {score: one value for each seed}}}
Results = dict[str, dict[str, dict[str, np.ndarray]]]


def _choose(saved: Sequence[dict[str, Any]], settings: slice = slice(None)) -> dict[str, np.ndarray]:
    def side_by_side(score: str) -> np.ndarray:
        return np.hstack([np.array(result[score])[:, settings] for result in saved])

    best = np.nan_to_num(side_by_side("validation"), nan=np.inf).argmin(axis=1)
    scores = [score for score in ("test", "mistakes") if score in saved[0]]
    return {score: side_by_side(score)[np.arange(len(best)), best] for score in scores}


def collect(cells: Sequence[Cell]) -> Results:
    """The chosen candidates' test scores, for each method whose cells have all finished."""
    groups = collections.defaultdict(list)
    for cell in cells:
        groups[cell.method_name, cell.problem_name].append(cell)
    results: Results = collections.defaultdict(dict)
    for (method, problem), group in groups.items():
        saved = [result for cell in group if (result := cell.load())]
        if len(saved) < len(group):
            continue
        # An accelerator trains all the runs at once, which says little about one run's time.
        seconds = np.array([result["seconds"] for result in saved if result["device"] == "cpu"])
        results[method][problem] = _choose(saved) | {"seconds": seconds}
        if group[0].activation and (untuned := group[0].method.untuned) is not None:
            results[f"{method}, untuned"][problem] = _choose(saved, slice(untuned, untuned + 1))
        if len(group) > 1 and method in ("l2", "default_penalty"):
            for cell, result in zip(group, saved, strict=True):
                results[f"{method}, {cell.activation} only"][problem] = _choose([result])
    return results


def with_error(values: np.ndarray) -> str:
    """The mean and its standard error."""
    digits = max(2 - int(np.floor(np.log10(max(values.mean(), 1e-4)))), 0)
    return f"{values.mean():.{digits}f} ± {values.std(ddof=1) / len(values) ** 0.5:.{digits}f}"


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A table of strings."""
    return "\n".join("| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows))


def table(results: Results, problems: Sequence[str], score: str, factor: float) -> str:
    """Means over seeds with their standard errors, and the mean time of one fit on a CPU."""
    rows = []
    for method, found in results.items():
        entries = [found.get(problem, {}) for problem in problems]
        seconds = [second for entry in entries for second in entry.get("seconds", ())]
        means = [with_error(factor * entry[score]) if score in entry else "" for entry in entries]
        if any(means):
            rows.append([method, *means, f"{np.mean(seconds):.2f}" if seconds else ""])
    return markdown(["method", *problems, "seconds a fit"], rows)


def ratios(results: Results, problems: Sequence[str]) -> str:
    """Geometric means of the ratios of test errors, with jackknife standard errors over seeds."""
    errors = {
        method: np.array([found[problem]["test"] for problem in problems])
        for method, found in results.items()
        if set(problems) <= set(found)
    }
    if "l2" not in errors:
        return "Ratios need the method l2 on each of these problems."

    def ratio(method: str, other: str) -> str:
        count = errors[method].shape[1]
        kept = np.vstack([np.ones(count), 1 - np.eye(count)]).T  # all the seeds, then without each one
        value, *others = np.exp(np.log((errors[method] @ kept) / (errors[other] @ kept)).mean(axis=0))
        return f"{value:.2f} ± {np.std(others) * (count - 1) ** 0.5:.2f}"

    best = min(errors.keys() & _BASELINES, key=lambda method: np.log(errors[method].mean(axis=1)).mean())
    rows = []
    for method, error in errors.items():
        against_l2 = error.mean(axis=1) / errors["l2"].mean(axis=1)
        wins = ""
        if "early_stopping" in errors:
            wins = f"{(error.mean(axis=1) < errors['early_stopping'].mean(axis=1)).sum()} of {len(problems)}"
        worst = f"{against_l2.max():.2f} ({problems[against_l2.argmax()]})"
        rows.append([method, ratio(method, "l2"), ratio(method, best), worst, wins])
    return markdown(["method", "over l2", f"over {best}", "worst over l2", "beats early stopping"], rows)


def report(cells: Sequence[Cell]) -> str:
    """All the tables that the finished cells allow."""
    results, problems = collect(cells), {cell.problem_name: cell.problem for cell in cells}
    small = [name for name in problems if name in REGRESSION]
    others = [name for name in problems if name not in REGRESSION]
    classifiers = [name for name in others if problems[name].classes]
    sections = []
    if small:
        sections += ["Test MSE × 1000", table(results, small, "test", 1e3), ratios(results, small)]
    if others:
        sections += ["Test MSE or cross-entropy × 1000", table(results, others, "test", 1e3)]
    if classifiers:
        sections += ["Test mistakes, %", table(results, classifiers, "mistakes", 100)]
    return "\n\n".join(sections) + "\n"
