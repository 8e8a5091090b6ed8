"""Test error of the variation penalty against tuned baselines. Run it again to resume."""

import argparse
import collections
import functools
import multiprocessing
import os
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from benchmarks.penalty import cells, problems, report

_FIRST_REPORTED_SEED = 100  # the methods and their grids were developed on seeds 0 and 1


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="two problems, two seeds, one activation, short runs")
    add("--problems", nargs="+", choices=problems.PROBLEMS, metavar="NAME", help=", ".join(problems.PROBLEMS))
    add("--methods", nargs="+", metavar="NAME", help="run only these rows of the table")
    add("--seeds", type=int, help="how many seeds: 8, or 2 with --quick")
    add("--first-seed", type=int, default=_FIRST_REPORTED_SEED)
    add("--workers", type=int, default=1, help="separate processes; 0 only prints what is saved")
    add("--output", type=Path, default=Path("benchmarks/output"))
    add("--data", type=Path, default=Path("benchmarks/output/data"), help="where data sets are kept")
    arguments = parser.parse_args()
    if arguments.seeds is not None and arguments.seeds < 2:
        parser.error("--seeds must be at least 2, so that standard errors can be reported")
    return arguments


def run(pending: Sequence[cells.Cell], arguments: argparse.Namespace) -> None:
    """Run the cells, keeping those that share a compiled program in one process."""
    groups = collections.defaultdict(list)
    for cell in pending:
        groups[cell.trainer or cell].append(cell)
    for name in {cell.problem_name for cell in pending}:
        problems.split(name, 0, arguments.data)  # saves each data set before the workers race to
    task = functools.partial(cells.run_all, data_folder=arguments.data, cache=arguments.output / "compiled")
    with tqdm(total=len(pending), unit="cell") as bar:
        if arguments.workers == 1:
            for cell in pending:
                bar.update(task([cell]))
            return
        os.environ.update(
            OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", XLA_PYTHON_CLIENT_PREALLOCATE="false"
        )
        slow_first = sorted(groups.values(), key=lambda group: (group[0].trainer is not None, -len(group)))
        context = multiprocessing.get_context("spawn")
        with context.Pool(arguments.workers, cells.take_one_core, (context.Value("i", 0),)) as pool:
            for count in pool.imap_unordered(task, slow_first):
                bar.update(count)


def main() -> None:
    arguments = parse_arguments()
    names = arguments.problems or (["friedman", "diabetes"] if arguments.quick else list(problems.PROBLEMS))
    count = arguments.seeds or (2 if arguments.quick else 8)
    folder = arguments.output / ("penalty_quick" if arguments.quick else "penalty")
    seeds = tuple(range(arguments.first_seed, arguments.first_seed + count))
    chosen = cells.list_cells(names, seeds, arguments.quick, folder)
    if unknown := set(arguments.methods or ()) - {cell.method_name for cell in chosen}:
        raise SystemExit(f"--methods: {', '.join(sorted(unknown))} is not run on these problems.")
    wanted = [cell for cell in chosen if not arguments.methods or cell.method_name in arguments.methods]
    if arguments.workers > 0:
        run([cell for cell in wanted if not cell.path.exists()], arguments)
    folder.mkdir(parents=True, exist_ok=True)
    tables = report.report(chosen)
    (folder / "tables.md").write_text(tables)
    print(tables)


if __name__ == "__main__":
    main()
