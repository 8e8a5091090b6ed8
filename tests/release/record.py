"""Pins a release: stores its pickles, what a user could read from them, and the values of seeded calls.

With the released package installed, and from any later checkout:

    python tests/release/record.py tests/release/COMMIT
"""

import enum
import json
import pickle
import runpy
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import hkjax

SAMPLES = runpy.run_path(str(Path(__file__).with_name("samples.py")))
POINTS = np.array([[0.1, 0.7], [0.6, 0.2], [0.9, 0.8]])


def _against(measure):
    return {"star": hkjax.star_discrepancy(POINTS, measure).upper}


# What else a stored object is good for, beside its attributes.
USES = {
    "Variation": lambda v: {"interval": v.interval(), "strongest": None if v.value.ndim else v.strongest()},
    "Report": lambda report: {"to_dict": report.to_dict()},
    "LinearRegions": lambda regions: {
        "regions": list(regions),
        "variation": regions.hardy_krause(),
        "lipschitz": regions.lipschitz_constant(),
        "transform": regions.fourier_transform(POINTS),
    },
    "AffineMap": lambda affine: {"at": affine(POINTS[0])},
    "Descent": lambda descent: {"last": descent[-1]},
    "KernelFunction": lambda f: {"at": f(POINTS[0]), "norm": f.norm()},
    **dict.fromkeys(("Gaussian", "Polynomial"), lambda kernel: {"gram": hkjax.kernels.gram(kernel, POINTS)}),
    **dict.fromkeys(("Product", "Empirical", "HeldOut", "Unknown"), _against),
    "Interactions": lambda found: {"strongest": found.strongest(), "frame": dict(_columns(found.to_frame()))},
}

# What a stored object gives for its `FRESH_ROWS`.
APPLICATIONS = {
    "Bins": lambda bins, x: [bins.snap(x), bins.ranks(x)],
    "BinnedModel": lambda model, x: model(x),
    "Effect": lambda effect, x: effect(x),
    "RiskBound": lambda bound, x: bound.predictor(x),
    "PosteriorBound": lambda bound, x: bound.mean(x),
    "VariationRegressor": lambda fit, x: [fit.predict(x), fit.model_(fit.transform_inputs(x))],
    "VariationClassifier": lambda fit, x: [fit.predict(x), fit.predict_proba(x)],
}
ESTIMATOR_FIELDS = ["candidates_", "classes_", "feature_names_in_", "n_features_in_"]


def _columns(frame):
    return [(name, frame[name].to_list()) for name in frame.columns]


def whole_contents(name, value):
    """The contents of the sample of this name, with what it gives for fresh rows."""
    if name not in SAMPLES["FRESH_ROWS"]:
        return contents(value)
    applied = APPLICATIONS[type(value).__name__](value, SAMPLES["FRESH_ROWS"][name]())
    return contents(value) | {"applied": contents(applied)}


def contents(value):
    """All that the public API shows of a value, as JSON data."""
    kind = type(value).__name__
    if isinstance(value, pd.DataFrame):
        return contents(dict(_columns(value.reset_index())))
    if isinstance(value, enum.Enum):
        return value.value
    if kind == "Partial":
        return contents(value.args)
    if hasattr(value, "get_params"):
        fields = {name: getattr(value, name) for name in ESTIMATOR_FIELDS if hasattr(value, name)}
        return {"class": kind} | contents(value.get_params() | fields)
    if type(value).__module__.startswith("hkjax."):
        members = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
        attributes = {name: member for name, member in members.items() if not hasattr(member, "__self__")}
        uses = USES[kind](value) if kind in USES else {}
        return {"class": kind} | contents(attributes | uses)
    if isinstance(value, dict):
        return {str(name): contents(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [contents(each) for each in value]
    if np.iscomplexobj(value):
        return contents([value.real, value.imag])
    if hasattr(value, "dtype"):
        return np.asarray(value).tolist()
    if hasattr(value, "cdf") or callable(value):
        return contents(getattr(value, "cdf", value)(POINTS[0]))
    return value


def write_rows(path, data):
    rows = [f"  {json.dumps(name)}: {json.dumps(each, ensure_ascii=False)}" for name, each in data.items()]
    path.write_text("{\n" + ",\n".join(rows) + "\n}\n", encoding="utf-8")


def main(folder):
    objects = {name: make() for name, make in SAMPLES["OBJECTS"].items()}
    (folder / "pickles").mkdir(parents=True)  # fails if the release is pinned already
    for name, value in objects.items():
        (folder / "pickles" / f"{name}.pickle").write_bytes(pickle.dumps(value))
    write_rows(folder / "contents.json", {name: whole_contents(name, each) for name, each in objects.items()})
    write_rows(folder / "values.json", {name: contents(call()) for name, call in SAMPLES["CALLS"].items()})


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(Path(sys.argv[1]))
