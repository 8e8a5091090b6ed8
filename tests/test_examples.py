"""The examples of the README and of every page, and the demo, run as a user would."""

import pathlib
import re

import jax
import numpy as np
import pytest

import hkjax
from hkjax import __main__ as command

ROOT = pathlib.Path(__file__).parent.parent


def run_examples(page):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    return names


@pytest.mark.usefixtures("standard_promotion")
def test_readme_finds_the_interaction_and_proves_the_sign():
    names = run_examples("README.md")
    assert list(names["found"].strongest(1)) == [("dose", "age")]
    assert names["pair"].share == pytest.approx(1 / 3 * 1 / 3 / (1 / 9 + 4 / 3 + 1 / 3), abs=0.02)
    assert f"```text\n{names['verdict']}\n```" in (ROOT / "README.md").read_text("utf-8")


def test_variation_page():
    assert list(run_examples("docs/variation.md")["v"].strongest(1)) == [(0, 1)]


@pytest.mark.usefixtures("standard_promotion")
def test_penalty_page_fits_its_data():
    names = run_examples("docs/penalty.md")
    assert np.mean((names["model"](names["x"])[:, 0] - names["y"]) ** 2) < 0.05
    assert names["variation"] > 0 < names["decay"]


def test_estimators_page_finds_the_pair():
    assert list(run_examples("docs/estimators.md")["pairs"]) == [("dose", "site")]


def test_effects_page_has_the_pairs_share():
    dose_part = 50 / 18  # the variance of its root
    truth = dose_part * 2 / 9 / (dose_part * 2 + (2 / 3) ** 2 * 50 * 2 / 9 + 1)
    assert run_examples("docs/effects.md")["e"].share == pytest.approx(truth, abs=0.005)


@pytest.mark.usefixtures("standard_promotion")
def test_signs_page_proves_and_refutes():
    names = run_examples("docs/signs.md")
    assert f"```text\n{names['verdict']}\n```" in (ROOT / "docs/signs.md").read_text("utf-8")
    assert (names["refuted"].holds, names["fitted"].verdict_.holds) == (False, True)


def test_interactions_page():
    names = run_examples("docs/interactions.md")
    assert list(names["found"].strongest(1)) == list(names["of_model"].strongest(1)) == [("dose", "site")]
    assert names["found"].by_subset["dose", "site"] == pytest.approx(0.8, abs=0.05)


def test_certify_page_brackets_the_sampled_values():
    names = run_examples("docs/certify.md")
    values = jax.vmap(names["f"])(hkjax.qmc.sobol(jax.random.key(0), 2**14, 3))
    assert names["risk"].lower < np.abs(values - 0.5).mean() < names["risk"].upper
    assert names["v"].lower < hkjax.hardy_krause(names["f"], 3, num_samples=2**14).value < names["v"].upper


def test_bounds_page_guarantees_an_integration_error():
    names = run_examples("docs/bounds.md")
    mean, sure = jax.vmap(names["genz_gaussian"])(names["x"]).mean(), names["sure"]
    assert abs(mean - sure.risk.lower) < sure.value < 0.05


@pytest.mark.usefixtures("standard_promotion")
def test_risk_page_certifies_the_net_that_it_trains():
    names = run_examples("docs/risk.md")
    assert names["bound"].terms["train_risk"] < names["bound"].value < 0.25
    np.testing.assert_allclose(names["scores"], names["model"](names["x"][:5]), atol=0.01)


@pytest.mark.usefixtures("standard_promotion")
def test_classical_bounds_page_gives_its_certificates():
    names = run_examples("docs/classical-bounds.md")
    assert float(names["posterior"]) < 0.08
    assert names["certificate"].terms["risk_bound"] == pytest.approx(0.092, abs=0.002)


@pytest.mark.usefixtures("standard_promotion")
def test_report_page_shows_what_its_example_prints():
    found = run_examples("docs/report.md")["found"]
    (shown,) = re.findall(r"```text\n(.*?)```", (ROOT / "docs/report.md").read_text("utf-8"), re.DOTALL)
    headings = re.findall(r"^\w.*", shown, re.MULTILINE)
    assert re.findall(r"^\w.*", str(found), re.MULTILINE)[: len(headings)] == headings
    assert found.to_dict()["fit"]["training squared loss"]["value"] == pytest.approx(0.4, abs=0.02)


@pytest.mark.usefixtures("standard_promotion")
def test_complexity_page_differentiates_the_path_norm():
    names = run_examples("docs/complexity.md")
    first, _, last = names["model"].layers
    expected = 2 * last.kernel[:, 0] * (first.kernel[...] ** 2).sum(axis=0)
    np.testing.assert_allclose(names["gradient"]["layers"][2]["kernel"][:, 0], expected, rtol=1e-4)


def test_discrepancy_page_improves_its_points():
    names = run_examples("docs/discrepancy.md")
    before, after = (hkjax.weighted_l2_discrepancy(names[name]) for name in ("points", "better"))
    assert after < before


def test_kernels_page_fits_its_teacher():
    loss = run_examples("docs/kernels.md")["descent"].loss
    assert loss[-1] < 0.01 * loss[0]


def test_plots_page_labels_its_inputs():
    names = run_examples("docs/plots.md")
    names["plt"].close(names["figure"])
    assert [label.get_text() for label in names["axes"][1].get_xticklabels()] == ["a", "b", "c"]


@pytest.mark.usefixtures("standard_promotion")
def test_relu_page_finds_the_nets_affine_pieces():
    names = run_examples("docs/relu.md")
    region = names["regions"][0]
    inside = region.vertices.mean(axis=0)
    np.testing.assert_allclose(inside @ region.kernel + region.bias, names["model"](inside), atol=1e-3)


@pytest.mark.usefixtures("standard_promotion")
def test_spectral_page_finds_a_kinks_decay():
    names = run_examples("docs/spectral.md")
    rate = hkjax.spectral.decay_rate(names["s"].k, names["s"].amplitudes)
    assert float(rate) == pytest.approx(2, abs=0.01)
    assert names["history"].amplitudes.shape == (100, 8)


def test_performance_page_runs_on_a_mesh():
    assert float(run_examples("docs/performance.md")["v"]) == pytest.approx(15, rel=1e-3)


def test_every_page_with_an_example_is_run():
    pages = [page for page in ROOT.glob("docs/**/*.md") if "```python" in page.read_text("utf-8")]
    run = re.findall(r'run_examples\("(docs/.+?)"\)', pathlib.Path(__file__).read_text("utf-8"))
    assert sorted(run) == sorted(page.relative_to(ROOT).as_posix() for page in pages)


def test_architecture_page_adds_a_reduction_and_an_analysis():
    names = run_examples("docs/architecture.md")
    assert names["degree"] == 3
    assert names["falls"] == pytest.approx([4, 0], abs=0.05)


def test_demo_on_real_data(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["hkjax", "--data", "diabetes", "--steps", "100"])
    command.main()
    rows = [line for line in capsys.readouterr().out.splitlines() if "±" in line]
    errors = np.array([float(row[18:29]) for row in rows])
    assert len(errors) == 2
    assert (errors < 0.9).all()  # predicting the mean gives about 1


def test_every_relative_link_leads_somewhere():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    links = [
        (page, link)
        for page in pages
        for link in re.findall(r"\]\(([\w./-]+\.\w+)[#)]", page.read_text("utf-8"))
    ]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
