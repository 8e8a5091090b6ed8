"""Every call that the manual of a release showed still binds, and means the same by default.

`api.json` lists the parameters and attributes in that release's reference. At a release, record it with
`python tests/release/test_api.py`, which refuses to drop anything.
"""

import dataclasses
import enum
import inspect
import json
from pathlib import Path

import pytest

import hkjax

RECORD = Path(__file__).with_name("api.json")
# Results are made by the library alone, so their constructors are private.
CONSTRUCTED = {"Box", "Product", "Empirical", "HeldOut", "Unknown", "KernelFunction", "Estimate"}
CONSTRUCTED |= {"VariationClassifier", "VariationRegressor"}
# What the estimators inherit follows scikit-learn's releases.
INHERITED = {
    *dir(Exception),
    "get_metadata_routing",
    "get_params",
    "score",
    "set_params",
    "set_score_request",
}


def parameters(function):
    """As in the source, without annotations: "x", "*", "size=3", "**options"."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values()]
    words = [str(each) for each in bare]
    keywords = [i for i, each in enumerate(bare) if each.kind == each.KEYWORD_ONLY]
    return [*words[: keywords[0]], "*", *words[keywords[0] :]] if keywords else words


def describe(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from describe(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        yield name, parameters(value) if value.__name__ in CONSTRUCTED else []
        fields = [each.name for each in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        members = value.__members__ if issubclass(value, enum.Enum) else dir(value)
        for member in sorted({*fields, *members} - INHERITED):
            if not member.startswith(("_", "tree_")):  # the reference's own filter
                yield from describe(f"{name}.{member}", None if member in fields else getattr(value, member))
    else:
        yield name, parameters(value) if callable(value) else []


def keeps(old, new):
    """Whether the new parameters accept every call that the old ones did."""
    positional = old[: old.index("*")] if "*" in old else [each for each in old if each[0] != "*"]
    added = [each for each in new if each not in old and each[0] != "*"]
    return (
        new[: len(positional)] == positional
        and set(old) - {"*"} <= set(new)
        and all("=" in each for each in added)
    )


CURRENT = dict([*describe("hkjax", hkjax), *describe("hkjax.estimators", hkjax.estimators)])


def broken():
    released = json.loads(RECORD.read_text(encoding="utf-8"))
    return [name for name, old in released.items() if name not in CURRENT or not keeps(old, CURRENT[name])]


def test_nothing_released_is_lost():
    assert broken() == []


@pytest.mark.parametrize(
    ("function", "is_kept"),
    [
        (lambda f, key=None, *, size=3, new=0: 0, True),
        (lambda f, key=None, size=3: 0, True),
        (lambda g, key=None, *, size=3: 0, False),
        (lambda f, new=0, key=None, *, size=3: 0, False),
        (lambda f, *, key=None, size=3: 0, False),
        (lambda f, key=None, *, size=4: 0, False),
        (lambda f, key=None, *, size=3, new: 0, False),
        (lambda f, key=None: 0, False),
    ],
)
def test_the_comparison_tells_additions_from_breaks(function, is_kept):
    assert keeps(parameters(lambda f, key=None, *, size=3: 0), parameters(function)) == is_kept


if __name__ == "__main__":
    if names := broken():
        raise SystemExit(f"These no longer accept what was released: {', '.join(names)}")
    rows = [f"  {json.dumps(name)}: {json.dumps(words)}" for name, words in CURRENT.items()]
    RECORD.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")
