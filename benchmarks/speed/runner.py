"""Runs each case in a process of its own, under a time and memory cap."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from typing import Any

import psutil


@dataclasses.dataclass(frozen=True)
class Case:
    method: str
    d: int = 6
    width: int = 64
    samples: int = 256
    options: tuple[tuple[str, Any], ...] = ()

    @property
    def label(self) -> str:
        return " ".join([self.method, *(f"{name}={value}" for name, value in self.options)])


def run(case: Case, repeat_seconds: float, max_seconds: float, max_gib: float) -> dict[str, Any]:
    """The case with its measurements, or with the reason it failed."""
    described = dataclasses.asdict(case) | {"options": dict(case.options)}
    command = [
        sys.executable,
        "-m",
        "benchmarks.speed.case",
        json.dumps(described | {"seconds": repeat_seconds}),
    ]
    # A cache on disk would hide the compile time, and preallocation the memory.
    env = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        with psutil.Popen(
            command, stdout=output, stderr=errors, stdin=subprocess.DEVNULL, env=env
        ) as process:
            failure = _watch(process, max_seconds, max_gib)
        output.seek(0)
        errors.seek(0)
        if failure or process.returncode:
            return described | {"failed": failure or (errors.read().strip().splitlines() or ["killed"])[-1]}
        return described | json.loads(output.readlines()[-1])


def _watch(process: psutil.Popen, max_seconds: float, max_gib: float) -> str | None:
    deadline = time.monotonic() + max_seconds
    while process.poll() is None:
        is_late = time.monotonic() > deadline
        if is_late or process.memory_info().rss > max_gib * 2**30:
            process.kill()
            return f"over {max_seconds:g} s" if is_late else f"over {max_gib:g} GiB"
        time.sleep(0.2)
    return None
