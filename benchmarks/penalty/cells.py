"""The benchmark's units of work. Each is saved as JSON when it ends, so a stopped run can resume."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax

from benchmarks.penalty import methods, problems, references, training

_QUICK_STEPS = 200


@dataclasses.dataclass(frozen=True)
class Cell:
    """All the seeds and settings of one method on one problem; a reference has no activation."""

    problem_name: str
    method_name: str
    activation: str | None
    seeds: tuple[int, ...]
    quick: bool
    folder: Path

    @property
    def problem(self) -> problems.Problem:
        """Without its function, so that problems of one shape share their programs."""
        problem = dataclasses.replace(problems.PROBLEMS[self.problem_name], function=None)
        return dataclasses.replace(problem, steps=_QUICK_STEPS) if self.quick else problem

    @property
    def method(self) -> methods.Method:
        return (methods.methods_for(self.problem) | methods.relu_methods(self.problem))[self.method_name]

    @property
    def trainer(self) -> training.Trainer | None:
        if self.activation is None:
            return None
        return training.Trainer(self.problem, self.activation, self.method.term, self.method.dropout)

    @property
    def path(self) -> Path:
        """Other seeds or settings give another file, so a resumed run never mixes them."""
        settings = self.activation and [[f"{x:.6g}" for x in setting] for setting in self.method.settings]
        digest = hashlib.sha256(repr((self.problem, settings, self.seeds)).encode()).hexdigest()[:8]
        return (
            self.folder / "cells" / f"{self.problem_name}-{self.method_name}-{self.activation}-{digest}.json"
        )

    def load(self) -> dict[str, Any] | None:
        """The saved result, if there is one."""
        return json.loads(self.path.read_text()) if self.path.exists() else None

    def run(self, data_folder: Path) -> None:
        """Compute and save the result, unless it is there."""
        if self.path.exists():
            return
        splits = {seed: problems.split(self.problem_name, seed, data_folder) for seed in self.seeds}
        if self.trainer is None:
            result = references.scores(self.method_name, self.problem, splits) | {"device": "cpu"}
        else:
            result = training.scores(self.trainer, splits, self.method.settings)
            result["device"] = jax.devices()[0].device_kind
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_suffix(f".{os.getpid()}")
        unfinished.write_text(json.dumps(result))
        unfinished.replace(self.path)


def list_cells(names: Sequence[str], seeds: tuple[int, ...], quick: bool, folder: Path) -> list[Cell]:
    """Every method on each named problem; ReLU nets run on the eight small regressions only."""
    cells = []
    for name in names:
        nets = methods.methods_for(problems.PROBLEMS[name])
        if name in problems.REGRESSION and not quick:
            nets |= methods.relu_methods(problems.PROBLEMS[name])
        for method_name, method in nets.items():
            activations = method.activations[-1:] if quick else method.activations
            cells += [Cell(name, method_name, activation, seeds, quick, folder) for activation in activations]
        cells += [Cell(name, reference, None, seeds, quick, folder) for reference in references.REFERENCES]
    return cells


def run_all(cells: Sequence[Cell], data_folder: Path, cache: Path) -> int:
    """Run the cells with a compilation cache on disk, and return their number."""
    jax.config.update("jax_compilation_cache_dir", str(cache))
    for cell in cells:
        cell.run(data_folder)
    return len(cells)


def take_one_core(counter: Any) -> None:
    """With JAX_PLATFORMS=cpu, give a new worker one core: threads only slow such small products down."""
    with counter.get_lock():
        position, counter.value = counter.value, counter.value + 1
    if hasattr(os, "sched_setaffinity") and os.environ.get("JAX_PLATFORMS") == "cpu":
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[position % len(cores)]})
