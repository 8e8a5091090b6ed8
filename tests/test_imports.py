"""The package's imports, read from its source: they go one way, and use only JAX's public names."""

import ast
import graphlib
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

from hkjax._jaxpr.registry import PRIMITIVES

PACKAGE = Path(importlib.util.find_spec("hkjax").origin).parent
# A part may import from its own layer and the earlier ones.
LAYERS = [
    {"storage", "_stored", "_types", "_errors", "_promotion", "_times", "_columns", "_checks", "_arrays"},
    {"_html", "_claims", "_cost", "_progress", "_budget", "_devices", "_differences"},
    {"_data", "_box", "_bins", "_weights", "_chart", "_roots", "_sequences", "qmc"},
    {"_losses"},
    {"_jaxpr"},
    {"_enclosures"},
    {"_derivatives"},
    {"_networks"},
    {"_discrepancy", "measures"},
    {"_terms"},
    {"_grids"},
    {"_variation", "_penalty", "_effects", "_interactions", "_certify", "certify"},
    {"_complexity", "complexity", "_relu", "relu", "_spectral", "spectral", "_kernels", "kernels"},
    {"bounds", "_koksma_hlawka"},
    {"_report", "_plots", "plot", "_estimators", "estimators"},
    {"_benchmark"},
    {"_moved", "__init__", "_demo", "__main__"},
]
LAYER_OF = {part: index for index, layer in enumerate(LAYERS) for part in layer}
# The other libraries that a part may import, beyond those that all may.
EVERYWHERE = {"hkjax", "jax", "numpy", "optax", "scipy", *sys.stdlib_module_names}
ONLY_IN = {
    "_progress": {"tqdm"},
    "_columns": {"narwhals"},
    "_data": {"narwhals"},
    "_networks": {"flax"},
    "_plots": {"matplotlib"},
    "_estimators": {"flax", "pandas", "sklearn"},
    "_demo": {"flax", "sklearn"},
}


def imported_names(tree, package):
    """Each import as a full dotted name, including those inside functions."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def private_jax_names(tree):
    """Private names that are imported from JAX, or reached as attributes of what is."""
    written = [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    attributes = [each for each in written if "(" not in each]  # what a call returns is not JAX's own
    paths = [name.split(".") for name in [*imported_names(tree, "hkjax.any"), *attributes]]
    return [
        ".".join(path)
        for path in paths
        if path[0] in ("jax", "jaxlib", "jnp", "lax", "core")
        and any(step.startswith("_") and not step.endswith("__") for step in path)
    ]


# Each module by its path in the package, such as ("bounds", "__init__").
TREES = {
    path.relative_to(PACKAGE).with_suffix("").parts: ast.parse(path.read_text(encoding="utf-8"))
    for path in sorted(PACKAGE.rglob("*.py"))
}
IMPORTS = {path: set(imported_names(tree, ".".join(("hkjax", *path[:-1])))) for path, tree in TREES.items()}


def module_of(name):
    """The path of the module that provides a dotted name in the package."""
    steps = tuple(name.split(".")[1:])
    prefixes = (steps[:length] for length in range(len(steps), -1, -1))
    return next(path for prefix in prefixes for path in (prefix, (*prefix, "__init__")) if path in TREES)


EDGES = {
    (path, module_of(name))
    for path, names in IMPORTS.items()
    for name in names
    if name.split(".")[0] == "hkjax"
}


def test_every_part_has_a_layer():
    assert {path[0] for path in TREES} == set(LAYER_OF)


def test_no_import_reaches_a_later_layer():
    assert (("_box",), ("_checks",)) in EDGES
    assert [(user, used) for user, used in sorted(EDGES) if LAYER_OF[used[0]] > LAYER_OF[user[0]]] == []


@pytest.mark.parametrize("depth", [1, None], ids=["parts", "modules"])
def test_there_is_no_cycle_within_a_layer(depth):
    sorter = graphlib.TopologicalSorter()
    for user, used in EDGES:
        if user[:depth] != used[:depth]:
            sorter.add(user[:depth], used[:depth])
    order = list(sorter.static_order())  # A cycle raises an error that names it.
    assert order.index(("_checks",)) < order.index(("_box",))


def test_other_libraries_are_imported_only_where_they_belong():
    strays = [
        (path, name)
        for path, names in IMPORTS.items()
        for name in sorted(names)
        if name.split(".")[0] not in EVERYWHERE | ONLY_IN.get(path[0], set())
    ]
    assert strays == []


def test_nothing_private_is_taken_from_jax():
    assert {path: names for path, tree in TREES.items() if (names := private_jax_names(tree))} == {}


@pytest.mark.parametrize(
    "source",
    [
        "import jax._src.core",
        "from jax import _src",
        "def f():\n    from jax._src.lax import lax",
        "from jax.numpy import _private",
        "import jax\njax._src.core.Tracer",
    ],
)
def test_the_search_finds_private_names(source):
    assert private_jax_names(ast.parse(source))


def compared_primitives(tree):
    """The names of primitives that a step's or a node's name is compared with."""
    comparisons = [node for node in ast.walk(tree) if isinstance(node, ast.Compare)]
    of_names = [each for each in comparisons if re.search(r"\.(name|primitive)$", ast.unparse(each.left))]
    constants = [node for each in of_names for node in ast.walk(each) if isinstance(node, ast.Constant)]
    return {node.value for node in constants} & set(PRIMITIVES)


def test_only_the_tracer_and_the_registry_know_primitives_by_name():
    found = {path: names for path, tree in TREES.items() if (names := compared_primitives(tree))}
    assert {path[0] for path in found} == {"_jaxpr"}


def test_slow_libraries_are_loaded_only_when_they_are_used():
    script = "import sys, hkjax; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "hkjax.bounds" in loaded
    slow = {
        "flax",
        "matplotlib",
        "pandas",
        "scipy.optimize",
        "scipy.special",
        "scipy.stats",
        "sklearn",
        "tqdm",
    }
    assert loaded & slow == set()
