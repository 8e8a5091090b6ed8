import json
import math
import re
from html.parser import HTMLParser

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import nnx
from scipy import stats

import hkjax
from hkjax._report import report

KINDS = {"exact", "estimate", "lower_bound", "rigorous_bound", "vacuous"}
SECTIONS = ("fit", "guarantee", "variation", "first_order", "inputs", "interactions", "bounds", "complexity")
HOSTILE = '<script>alert("&")</script>\n'
RIDGE = [([[1.0], [1.0]], [-1.0]), ([[1.0]], [0.0])]  # relu(x0 + x1 - 1)
ZERO = [([[1.0], [1.0]], [0.0]), ([[0.0]], [0.0])]
X = np.random.default_rng(0).random((400, 2))


def smooth(x):
    return x[0] * x[1] + 2 * x[1]


@pytest.fixture(scope="module")
def regression():
    """A plain function on a DataFrame, whose labels are off by x0."""
    x, y = pd.DataFrame(X, columns=["dose", HOSTILE]), smooth(X.T) + X[:, 0]
    options = {"domain": 2, "loss_range": 20, "num_samples": 256, "progress": False}
    return report(smooth, x[:200], y[:200], test_data=(x[200:], y[200:]), **options)


@pytest.fixture(scope="module")
def classification():
    """A linear NNX classifier with dropout, in training mode, on too many inputs for every order."""
    linear = nnx.Linear(13, 2, rngs=nnx.Rngs(0))
    model = nnx.Sequential(linear, nnx.Dropout(0.5, rngs=nnx.Rngs(1)))
    x = np.random.default_rng(1).random((4000, 13))
    scores = x @ np.asarray(linear.kernel[...], np.float64)
    y = scores.argmax(axis=1) ^ (np.arange(4000) % np.repeat([10, 5], 2000) == 0)
    options = {"domain": 13, "orders": 1, "num_samples": 16, "delta": 0.01, "progress": False}
    found = report(model, x[:2000], y[:2000], test_data=(x[2000:], y[2000:]), **options)
    return found.to_dict(), model, scores[:2000], y[:2000]


def values(section):
    return {name: entry["value"] for name, entry in section.items()}


def test_variation_inputs_and_interactions_match_the_closed_form(regression):
    found = regression.to_dict()
    assert values(found["variation"]) == pytest.approx({"total": 4, "order 1": 3, "order 2": 1}, rel=0.01)
    assert values(found["first_order"]) == pytest.approx({HOSTILE: 2.5, "dose": 0.5}, rel=0.01)
    assert list(found["first_order"]) == list(found["inputs"]) == [HOSTILE, "dose"]
    assert values(found["inputs"]) == pytest.approx({HOSTILE: 3.5, "dose": 1.5}, rel=0.01)
    on_rows = X[:200].std(axis=0).prod()
    assert values(found["interactions"]) == pytest.approx({f"dose × {HOSTILE}": on_rows}, rel=1e-4)
    assert regression.interactions.by_subset["dose", HOSTILE] == pytest.approx(on_rows, rel=1e-4)
    assert found["variation"]["total"]["kind"] == regression.variation.kind == "estimate"


def test_the_gap_is_measured_and_stands_beside_every_bound(regression):
    found, losses = regression.to_dict(), X[:, 0] ** 2
    gap = losses[200:].mean() - losses[:200].mean()
    assert found["fit"]["gap in squared loss"]["value"] == pytest.approx(gap, abs=1e-5)
    assert found["fit"]["test squared loss"]["stderr"] == pytest.approx(losses[200:].std() / 199**0.5, 1e-4)
    assert [entry["gap"] for entry in found["bounds"].values()] == pytest.approx([gap] * 5, abs=1e-5)
    hoeffding = 20 * math.sqrt(math.log(40) / 400)
    assert found["bounds"]["test set"]["value"] == pytest.approx(abs(gap) + hoeffding, 1e-5)
    assert found["bounds"]["test set"]["kind"] == "rigorous_bound"


def test_what_a_plain_function_does_not_allow_has_a_reason(regression):
    reasons = regression.to_dict()["not_applicable"]
    assert "no Lipschitz constant" in reasons["Koksma–Hlawka (Lipschitz)"]
    assert {"path norm", "Fisher–Rao norm", "spectral margin", "PAC-Bayes", "linear regions"} <= set(reasons)


PRINTED = {
    "exact": "exact",
    "estimate": "estimate",
    "rigorous_bound": "upper bound",
    "vacuous": "(or more skipped|estimate|upper bound)",
}


def test_the_dict_is_json_and_the_text_has_all_of_it(regression):
    found, text = regression.to_dict(), " ".join(repr(regression).split())
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    for name, entry in (item for section in SECTIONS for item in found[section].items()):
        assert entry["kind"] in KINDS
        number = entry.get("floor", entry["value"])
        start = re.escape(name.replace("\n", "\\n")) + " (≤ )?" + re.escape(f"{number:.4g}")
        assert re.search(
            f"{start}[^a-z]*(e-.. |unknown[^a-z]*)?(measured[^a-z]*)?{PRINTED[entry['kind']]}", text
        )
    assert all(name in text for name in found["not_applicable"])
    assert max(map(len, repr(regression).splitlines())) <= 100


def test_html_escapes_names(regression):
    tags, text, parser = [], [], HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), text.append
    parser.feed(regression._repr_html_())
    assert set(tags) == {"div", "b", "table", "tr", "th", "td"}
    assert HOSTILE.replace("\n", "\\n") in text


def test_a_relu_net_with_a_teacher_gets_exact_variation_and_rigorous_bounds(capsys):
    y = np.maximum(X.sum(axis=1) - 1, 0)
    options = {"loss": "absolute", "measure": 2, "anchor": "upper"}
    found = report(RIDGE, X, y, teacher=ZERO, initial=ZERO, **options).to_dict()
    assert capsys.readouterr().err == ""  # no progress bar, since that is no terminal
    assert values(found["variation"]) == pytest.approx({"total": 3, "order 1": 2, "order 2": 1})
    assert {entry["kind"] for entry in found["variation"].values()} == {"exact"}
    plain = found["bounds"]["Koksma–Hlawka (plain)"]
    assert plain["value"] == pytest.approx(3 * hkjax.star_discrepancy(X).upper)
    assert plain["gap"] == pytest.approx(1 / 6 - y.mean(), abs=1e-4)
    assert [entry["kind"] for entry in found["bounds"].values()] == ["rigorous_bound"] * 3
    expected = {"path norm": 2, "distance to initial": 1, "linear regions": 2, "Lipschitz constant": 2**0.5}
    assert {name: found["complexity"][name]["value"] for name in expected} == pytest.approx(expected)


def test_a_box_taken_from_the_data_gives_no_rigorous_bound():
    y = np.maximum(X.sum(axis=1) - 1, 0)
    kinds = [
        report(RIDGE, X, y, teacher=ZERO, loss="absolute", domain=domain, progress=False).to_dict()["bounds"][
            "Koksma–Hlawka (plain)"
        ]["kind"]
        for domain in (None, 2)
    ]
    assert kinds == ["estimate", "rigorous_bound"]


def test_a_classifier_is_measured_in_evaluation_mode_and_left_alone(classification):
    found, model, scores, y = classification
    margins = (scores[:, 1] - scores[:, 0]) * (2 * y - 1)
    fit = values(found["fit"])
    assert (fit["training error rate"], fit["test error rate"]) == pytest.approx((0.1, 0.2))
    assert fit["training cross-entropy loss"] == pytest.approx(np.logaddexp(0, -margins).mean(), 1e-5)
    assert found["complexity"]["median margin"]["value"] == pytest.approx(np.median(margins), 1e-4)
    assert not model.layers[1].deterministic
    assert model.layers[1].rngs.count[...] == 0


def test_a_classifiers_bounds_match_their_formulas(classification):
    found = classification[0]["bounds"]
    vc = math.sqrt(28 * math.log(math.e * 2000 / 14) / 2000) + math.sqrt(math.log(100) / 4000)
    bits = int(re.search(r"([\d,]+) bits", found["finite class"]["note"])[1].replace(",", ""))
    assert 26 * 32 < bits < 2 * 26 * 32  # The kernel's, and fewer for all else.
    counted = math.sqrt((bits * math.log(2) + math.log(200)) / 4000)
    exact = stats.binomtest(400, 2000, alternative="less").proportion_ci(0.99).high
    expected = {"VC": vc, "finite class": counted, "test set": exact - 0.1}
    assert {name: found[name]["value"] for name in expected} == pytest.approx(expected)
    assert {found[name]["kind"] for name in expected} == {"rigorous_bound"}
    assert found["spectral margin"]["kind"] == found["Koksma–Hlawka (Lipschitz)"]["kind"] == "vacuous"
    assert found["spectral margin"]["gap"] == pytest.approx(0.1)


def test_a_sampled_sum_is_an_estimate_even_with_orders_left_out(classification):
    found, model = classification[:2]
    slopes = np.abs(model.layers[0].kernel[...]).sum(axis=1)
    assert [entry["kind"] for entry in found["variation"].values()] == ["estimate", "estimate"]
    assert list(found["inputs"]) == [f"x[{j}]" for j in np.argsort(-slopes)[:5]]
    assert {entry["kind"] for entry in found["inputs"].values()} == {"estimate"}
    assert "2^15" in found["not_applicable"]["Koksma–Hlawka (plain)"]


FRAME = pd.DataFrame(X, columns=["a", "b"])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": X[:5, 0]}, ValueError, "y has 5 examples but x has 400"),
        ({"x": np.where(X > 0.99, np.nan, X)}, ValueError, "x has NaN"),
        ({"x": X[:, :1]}, ValueError, "model failed on one example"),
        ({"y": X}, ValueError, "y has 2 values for each example but model has 1"),
        ({"model": "net"}, TypeError, "model must be"),
        ({"model": lambda x: jnp.log(x[0] - 0.5)}, ValueError, "model gives NaN"),
        ({"test_data": X}, TypeError, "test_data must be a pair"),
        ({"test_data": (X[:, :1], X[:, 0])}, ValueError, "test_data has examples of shape"),
        ({"x": FRAME, "test_data": (FRAME[["b", "a"]], X[:, 0])}, ValueError, "columns differ"),
        ({"teacher": lambda x: x}, ValueError, "teacher has 2 outputs"),
        ({"initial": RIDGE[:1]}, ValueError, "initial has kernels"),
        ({"loss": "mse"}, ValueError, "loss must be one of"),
        ({"loss": "logistic"}, ValueError, "y does not hold classes"),
        ({"loss_range": 0.01}, ValueError, "loss_range is"),
        ({"domain": hkjax.Box([0, 0], [0.5, 1])}, ValueError, "x lies outside the box"),
        ({"domain": 3}, ValueError, "domain has 3"),
        ({"measure": 2}, ValueError, "x followed by y"),
        ({"delta": 2}, ValueError, "delta must"),
        ({"budget": 0}, ValueError, "budget must"),
        ({"anchor": "middle"}, ValueError, "anchor must"),
    ],
)
def test_bad_input_is_refused(change, error, message):
    with pytest.raises(error, match=message):
        report(**{"model": RIDGE, "x": X, "y": X[:, 0], "progress": False} | change)


def test_traced_weights_are_refused():
    with pytest.raises(TypeError, match="outside jit"):
        jax.eval_shape(lambda w: report(lambda x: x @ w, X, X[:, 0]), np.ones(2))


def test_forms_chooses_among_the_koksma_hlawka_bounds():
    found = report(RIDGE, X, X[:, 0], forms=["lipschitz"], progress=False).to_dict()
    assert list(found["bounds"]) == ["Koksma–Hlawka (Lipschitz)"]
    assert found["not_applicable"]["Koksma–Hlawka (plain)"] == "left out by forms"
    with pytest.raises(ValueError, match="forms must be one of"):
        report(RIDGE, X, X[:, 0], forms=["sharp"])


@pytest.mark.parametrize(
    ("model", "loss", "words"),
    [
        (jax.nn.softmax, "cross_entropy", "look like probabilities"),
        (lambda x: 2 * x[0] - 0.5, None, 'loss="squared"'),
        (RIDGE, "squared", "pass activation"),
    ],
)
def test_the_summary_warns_of_a_likely_misreading(model, loss, words):
    options = {"loss": loss, "orders": 1, "num_samples": 16, "forms": (), "progress": False}
    assert words in report(model, X, X[:, 0] > 0.5, **options).summary


def test_a_loss_for_integer_labels_is_told_what_it_gets():
    with pytest.raises(TypeError, match="classes one-hot"):
        report(lambda x: x, X, X[:, 0] > 0.5, loss=lambda scores, label: scores[label], progress=False)


@pytest.mark.parametrize(
    "target",
    [
        "hkjax._report.koksma_hlawka.koksma_hlawka",
        "hkjax._report.measures.read_layers",
        "hkjax._report.arguments.linear_regions",
        "hkjax.complexity.fisher_rao",
        "hkjax._koksma_hlawka.integrand.lipschitz_bound",
        "hkjax._koksma_hlawka.integrand.LinearRegions",
    ],
)
@pytest.mark.parametrize("error", [TypeError, ValueError])
def test_an_internal_error_is_never_a_finding(monkeypatch, target, error):
    def fail(*args, **kwargs):
        raise error("a fault")

    monkeypatch.setattr(target, fail)
    with pytest.raises(error, match="a fault"):
        report(RIDGE, X, X[:, 0], teacher=RIDGE, loss="absolute", progress=False)


def test_a_model_without_a_forward_derivative_is_a_finding():
    sine = jax.custom_vjp(jnp.sin)
    sine.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (g * jnp.cos(x),))
    model = nnx.Sequential(nnx.Linear(2, 1, rngs=nnx.Rngs(0)), sine)
    found = report(model, X, X[:, 0], forms=(), progress=False).to_dict()
    assert "custom_vjp" in found["not_applicable"]["Fisher–Rao norm"]


def test_terms_on_random_faces_are_estimates_with_errors():
    x = np.array([[0.0, 0, 0], [1, 1, 1]])
    found = report(lambda x: jax.nn.relu(x.sum() - 2), x, [0.1, 0.9], forms=(), progress=False)
    for section, truth in (("first_order", 1 / 6), ("inputs", 7 / 6)):
        for line in found.to_dict()[section].values():
            assert line["kind"] == "estimate"
            assert abs(line["value"] - truth) < 5 * line["stderr"] < 0.02
    assert "≥" not in repr(found)


def test_a_loss_that_counts_errors_and_complex_weights_are_no_faults():
    rngs, options = nnx.Rngs(0), {"orders": 1, "num_samples": 16, "forms": (), "progress": False}
    counted = report(
        nnx.Linear(2, 2, rngs=rngs), X, X[:, 0] > 0.5, loss=lambda p, y: p.argmax() != y.argmax(), **options
    )
    assert 0 < counted.to_dict()["fit"]["training custom loss"]["value"] < 1
    model = nnx.Sequential(nnx.Linear(2, 1, param_dtype=jnp.complex64, rngs=rngs), jnp.real)
    assert "complex" in report(model, X, X[:, 0], **options).to_dict()["not_applicable"]["Frobenius norm"]


def test_interactions_are_those_at_the_rows_with_categories_as_levels():
    def model(x):
        return (x[0] - x[1]) ** 4 + x[0] * jnp.array([0.0, 0, 5])[x[2].astype(int)] + x[3]

    rng = np.random.default_rng(2)
    dose, codes = rng.normal(size=300), rng.integers(3, size=300)
    columns = {"dose": dose, "twin": dose + 0.01, "site": pd.Categorical.from_codes(codes, ["a", "b", "c"])}
    x = pd.DataFrame(columns | {"batch": pd.Categorical(10 * codes)}, index=np.arange(300)[::-1])
    y = 5 * dose * (codes == 2) + 10 * codes
    fresh = x.assign(twin=dose - 0.01).astype({"site": str})[codes > 0]
    options = {"orders": 1, "forms": (), "progress": False}
    found = report(model, x, y, test_data=(fresh, y[codes > 0]), **options).to_dict()
    assert values(found["fit"])["test squared loss"] < 1e-8
    share = np.mean(codes == 2)
    name, value = next(iter(values(found["interactions"]).items()))
    assert (name, value) == ("dose × site", pytest.approx(10 * share * (1 - share) * dose.std(), rel=0.1))
    with pytest.raises(ValueError, match=r"test_data\[0\]'s column 'site' has the level 'z'"):
        report(model, x, y, test_data=(x.assign(site="z"), y), **options)
