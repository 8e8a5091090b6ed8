"""Results, fitted estimators, boxes, bins and measures are stored with `pickle`, and open in later versions.

A pickle names no part of hkjax but `hkjax.storage.new`, so it does not depend on where a class is defined.
"""

import importlib as _importlib

__all__ = ["new"]

# Pickles hold these names, so a name stays even when its class gets another.
_NAMES_BY_MODULE = {
    "_bins.bins": "Bins",
    "_bins.cuts": "Cut",
    "_box": "Box",
    "_certify.result": "Bracket",
    "_certify.sign_result": "SignVerdict",
    "_claims": "Kind",
    "_data.frames": "Header",
    "_data.signs": "Sign",
    "_data.tables": "Schema _Leaf",
    "_discrepancy.measures": "Empirical HeldOut Product Unknown",
    "_discrepancy.star": "StarDiscrepancy",
    "_effects.axes": "Axis",
    "_effects.result": "Effect",
    "_estimators.classes": "VariationClassifier VariationRegressor",
    "_estimators.nets": "Members",
    "_interactions.result": "Interactions",
    "_kernels.descent": "Descent",
    "_kernels.families": "Gaussian Polynomial",
    "_kernels.function": "KernelFunction",
    "_koksma_hlawka.result": "KoksmaHlawkaBound",
    "_penalty.data": "PenaltyParts",
    "_relu.local": "AffineMap",
    "_relu.mesh": "Mesh",
    "_relu.net": "Stage",
    "_relu.regions": "LinearRegions Region",
    "_relu.variation": "ExactVariation",
    "_report.lines": "Line Omission",
    "_report.result": "Report",
    "_spectral.decay": "DecayRate",
    "_spectral.snapshot": "Snapshot",
    "_spectral.spectrum": "Spectrum",
    "_terms.subsets": "Listed",
    "_variation.result": "Variation",
    "bounds._binned.predictor": "BinnedModel",
    "bounds._binned.risk": "RiskBound",
    "bounds._posterior": "PosteriorBound",
    "bounds._result": "Bound Estimate",
    "bounds._stability": "Stability",
}
_MODULES = {name: f"hkjax.{module}" for module, names in _NAMES_BY_MODULE.items() for name in names.split()}


def new(name: str, *arguments: object) -> object:
    """An object of the class with this name, whose fields `pickle` then fills in. Only it calls this.

    Examples:
        >>> import hkjax, pickle
        >>> pickle.loads(pickle.dumps(hkjax.Box([0, 0], [1, 2]))).dim
        2
    """
    cls = getattr(_importlib.import_module(_MODULES[name]), name)
    return cls.__new__(cls, *arguments)
