"""What each release stored opens whole, and its seeded calls give the same values within their errors."""

import copy
import dataclasses
import enum
import functools
import inspect
import io
import json
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from sklearn.exceptions import InconsistentVersionWarning

import hkjax
from tests.release import samples
from tests.release.record import contents, whole_contents

# Formats 1 and 2.
RELEASES = [Path(__file__).with_name(commit) for commit in ("b82cc79", "0123a5c")]

# Unanchored pairs share their points. So this call's total has a fortieth of the work, and a larger error.
# On rows, the error includes that of the columns' scales.
WIDENING = {"drawn": 10, "interactions_rows": 4, "interactions_table": 4}
# Its rows are in small units, which the penalty follows. tests/_variation/test_data_penalty.py has it.
REDEFINED = {"data_penalty"}
# Entries of `Report.to_dict` that claimed too much when they were stored, each with what it says instead.
SAMPLED = {"kind": "estimate"}
CORRECTED = {
    "report_kinked": {
        "variation": dict.fromkeys(("total", "order 1", "order 2"), SAMPLED),
        "first_order": dict.fromkeys(("a", "b <i>", "c"), SAMPLED),
        "inputs": dict.fromkeys(("a", "b <i>", "c"), SAMPLED),
        "interactions": dict.fromkeys(("a × b <i>", "a × c", "b <i> × c"), SAMPLED),
    },
}
# Sampled variations that were stored as "lower_bound", with their true kinds.
KINDS = dict.fromkeys(("variation_drawn", "variation_some_orders", "snapshot"), "estimate")
KINDS |= dict.fromkeys(("variation_random_faces", "report_kinked"), "lower_estimate")


def recorded(file, skipped=()):
    """A case for each entry of this file, in each release."""
    return [
        pytest.param(release, name, entry, id=f"{release.name}-{name}")
        for release in RELEASES
        for name, entry in json.loads((release / file).read_text(encoding="utf-8")).items()
        if name not in skipped
    ]


def load(release, name):
    # scikit-learn warns of any other version than its own. The tests compare the predictions.
    with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
        return pickle.loads((release / "pickles" / f"{name}.pickle").read_bytes())


@functools.cache
def call(name):
    return samples.CALLS[name]()


def losses(old, new, path=""):
    """Where the new contents lack or change something of the old. Additions are allowed."""
    if isinstance(old, dict):
        missing = [f"{path}.{name}" for name in old if name not in new]
        return missing or [found for name in old for found in losses(old[name], new[name], f"{path}.{name}")]
    if isinstance(old, list) and len(old) == len(new):
        return [found for i in range(len(old)) for found in losses(old[i], new[i], f"{path}[{i}]")]
    expected = pytest.approx(old, rel=1e-5, abs=1e-9, nan_ok=True) if isinstance(old, float) else old
    return [] if new == expected else [path]


@pytest.mark.parametrize(("release", "name", "expected"), recorded("contents.json"))
def test_a_pickle_opens_whole(release, name, expected):
    value = load(release, name)
    for section, lines in CORRECTED.get(name, {}).items():
        for line, correction in lines.items():
            expected["to_dict"][section][line] |= correction
    if name in KINDS:
        expected.get("variation", expected)["kind"] = KINDS[name]
    assert losses(expected, whole_contents(name, value)) == []
    assert (value.summary[:20] if name.startswith("report") else type(value).__name__) in repr(value)
    # It is as good as a new one: JAX can take it apart, and it can be stored again.
    rebuilt = jax.tree.map(lambda leaf: leaf, value)
    assert losses(expected, whole_contents(name, pickle.loads(pickle.dumps(rebuilt)))) == []


@pytest.mark.parametrize(("release", "name", "expected"), recorded("values.json", REDEFINED))
@pytest.mark.usefixtures("full_precision")
def test_a_seeded_call_keeps_its_value(release, name, expected):
    old, old_error = expected
    new, new_error = call(name)
    # A grid takes off what rounding may have added, so that it is a true lower bound.
    np.testing.assert_allclose(
        new, old, rtol=1e-4 if name == "grid" else 2e-5, atol=4 * np.hypot(old_error, float(new_error))
    )
    # A wider error bar must not be what makes the values agree.
    assert float(new_error) <= WIDENING.get(name, 3) * old_error + 1e-5 * np.abs(old).max()


def modules_named_in(data):
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    modules = set()
    Recorder(io.BytesIO(data)).load()
    return {module for module in modules if module.partition(".")[0] == "hkjax"}


@pytest.mark.parametrize("name", samples.OBJECTS)
@pytest.mark.filterwarnings("ignore::hkjax.UnreliableWarning")
@pytest.mark.usefixtures("standard_promotion")
def test_a_new_pickle_names_only_public_modules_and_opens_whole(name):
    value = samples.OBJECTS[name]()
    data = pickle.dumps(value)
    assert modules_named_in(data) == {"hkjax.storage"}
    assert losses(whole_contents(name, value), whole_contents(name, pickle.loads(data))) == []


class OwnRegressor(hkjax.estimators.VariationRegressor):
    pass


def test_a_users_subclass_stays_itself_in_a_copy():
    assert type(copy.deepcopy(OwnRegressor(steps=3))) is OwnRegressor


def test_a_pickle_of_a_moved_class_opens_before_hkjax_is_imported():
    path = RELEASES[0] / "pickles" / "koksma_hlawka_plain.pickle"
    code = f"import pickle; print(pickle.load(open({str(path)!r}, 'rb')).form)"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "plain\n"


def test_every_public_class_is_stored():
    modules = [hkjax, hkjax.estimators, *filter(inspect.ismodule, map(vars(hkjax).get, hkjax.__all__))]
    public = [getattr(module, name) for module in modules for name in module.__all__]
    classes = {
        each for each in public if inspect.isclass(each) and not issubclass(each, Exception | enum.Enum)
    }
    stored = {type(load(*case.values[:2])) for case in recorded("contents.json")}
    unreleased = samples.OBJECTS.keys() - {case.values[1] for case in recorded("contents.json")}
    assert classes - stored == {type(samples.OBJECTS[name]()) for name in unreleased}


def test_every_kind_of_report_line_is_stored():
    reports = [
        load(RELEASES[0], name).to_dict() for name in ("report_classifier", "report_smooth", "report_kinked")
    ]
    sections = [part for report in reports for name, part in report.items() if name != "summary"]
    lines = [line for section in sections for line in section.values()]
    kinds = {line["kind"] if isinstance(line, dict) else "omission" for line in lines}
    assert kinds == {"exact", "estimate", "rigorous_bound", "vacuous", "omission"}  # and those CORRECTED


def test_the_comparison_sees_a_lost_or_changed_field():
    bound = load(RELEASES[0], "bound")
    old = contents(bound)
    assert losses(old, old | {"added": 1}) == []
    assert losses(old, contents(dataclasses.replace(bound, terms={}))) == [".terms.risk_bound"]
    assert losses(old, contents(dataclasses.replace(bound, trivial=0.5))) == [".trivial"]
