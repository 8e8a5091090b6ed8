"""Every bracket, lower bound and exact value of random programs, against brute force.

`FUZZ_SEEDS=0:50 pytest -s tests/fuzz` is the long run, with up to 600 cases for each seed's program.
`FUZZ_KINDS=grid,maximum` selects kinds of case, and `Case(seed, number).check()` repeats one.
"""

import collections
import os
import time

import jax
import pytest

from hkjax._errors import TooLargeError
from tests.fuzz.cases import KINDS, Case

LONG_RUN = os.environ.get("FUZZ_SEEDS")
SEEDS = range(*map(int, LONG_RUN.split(":"))) if LONG_RUN else (0, 1)
NUMBERS = range(600 if LONG_RUN else 17)
SECONDS_FOR_A_SEED = 75  # in the long run; a convolution in float64 is very slow
SELECTED = os.environ.get("FUZZ_KINDS", ",".join(kind.__name__ for kind in KINDS)).split(",")


@pytest.fixture(scope="module")
def counts():
    by_kind = collections.defaultdict(collections.Counter)
    yield by_kind
    print(f"\n{len({Case(seed, 0).program for seed in SEEDS})} distinct programs")
    for name, count in [*by_kind.items(), ("all", sum(by_kind.values(), collections.Counter()))]:
        print(
            name, ", ".join(f"{count[key]:.0f} {key}" for key in ("cases", "decisive", "failed", "seconds"))
        )


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")  # a lower bound has to hold all the same
@pytest.mark.parametrize("seed", SEEDS)
def test_no_claim_about_a_random_program_is_false(seed, counts, monkeypatch):
    monkeypatch.setattr("hkjax._certify.interpolation.DEFAULT_BUDGET", 0.5)  # koksma_hlawka takes no less
    failures, decisive, began = [], [], time.process_time()
    numbers = [number for number in NUMBERS if KINDS[number % len(KINDS)].__name__ in SELECTED]
    for number in numbers:
        case, start = Case(seed, number), time.process_time()
        count = counts[case.kind.__name__]
        try:
            case.check()
        except TooLargeError:  # a refusal claims nothing
            pass
        except Exception as error:
            failures.append(f"seed {seed}, case {number}: {error!r}\n  {case}")
            print("\n" + failures[-1], flush=True)
            count["failed"] += 1
        count.update(cases=1, decisive=int(case.is_decisive), seconds=time.process_time() - start)
        decisive.append(case.is_decisive)
        if LONG_RUN and time.process_time() > began + SECONDS_FOR_A_SEED:
            break
    if LONG_RUN:
        print(f" seed {seed}: {len(decisive)} cases, {sum(decisive)} of them decisive", flush=True)
        jax.clear_caches()  # each compiled program holds memory
    assert not failures
    assert sum(decisive) > len(decisive) / 4


@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
def test_a_minimum_passes_on_the_rounding_of_its_operand():
    case = Case(7, 13)
    assert case.kind.__name__ == "grid"
    case.check()
    assert case.is_decisive
