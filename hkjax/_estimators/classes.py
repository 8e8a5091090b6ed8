"""`VariationRegressor` and `VariationClassifier`."""

import abc
import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import sklearn
from flax import nnx
from scipy import special
from sklearn import base, preprocessing, utils
from sklearn.utils import multiclass, validation

from hkjax._checks import as_count, as_row_weights
from hkjax._claims import warn_unreliable
from hkjax._columns import Column, Levels, is_frame, is_series, read_columns, rounding_of_integers
from hkjax._data.columns import column_names
from hkjax._data.frames import check_same_columns
from hkjax._data.signs import Sign, SignsLike, read_signs
from hkjax._estimators import inputs, named, nets, signed, training
from hkjax._interactions.function import interactions
from hkjax._interactions.result import Interactions
from hkjax._stored import stored
from hkjax._terms.subsets import Orders
from hkjax._types import ArrayLike, KeyLike, PyTree


class _VariationEstimator(base.BaseEstimator, abc.ABC):
    _candidates: ClassVar[dict[str, training.Candidate]] = training.CANDIDATES
    # Estimators that were stored in formats 1 and 2 lack these.
    signs: SignsLike | None = None
    _ranked: Mapping[int, Levels] | None = None
    _offsets: Mapping[int, int] | None = None

    def __init__(
        self,
        hidden_layer_sizes: Sequence[int] = (32, 32),
        *,
        signs: SignsLike | None = None,
        steps: int | None = None,
        num_folds: int = 5,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.hidden_layer_sizes = hidden_layer_sizes
        self.signs = signs
        self.steps = steps
        self.num_folds = num_folds
        self.random_state = random_state

    def __sklearn_tags__(self) -> utils.Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def fit(self, X: PyTree, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Train on the rows. If that fails, any earlier fit stays.

        `sample_weight` multiplies each row's loss. Only the weights' ratios matter.
        """
        if y is None:
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        trial = copy.copy(self)
        frame, labels = trial._read(X, reset=True), inputs.as_targets(y)
        weights = np.ones(len(frame)) if sample_weight is None else as_row_weights(sample_weight, len(frame))
        if not weights.all():
            utils.check_consistent_length(frame, labels)
            frame, labels, weights = frame[weights > 0], np.asarray(labels)[weights > 0], weights[weights > 0]
        if len(frame) < 2:
            raise ValueError("X has 1 sample, which leaves none to validate on. Pass more rows.")
        with sklearn.config_context(transform_output="default"):
            trial._fit_labels(frame, labels, weights / weights.mean())
        if trial.signs is not None and not trial.verdict_:
            warn_unreliable(f"The fitted model's signs are not proved. Its verdict_ is {trial.verdict_!r}")
        self.__dict__ = trial.__dict__
        return self

    @abc.abstractmethod
    def _fit_labels(self, frame: pd.DataFrame, y: ArrayLike, weights: np.ndarray) -> None:
        """Turn the labels into targets for `_fit`."""

    @property
    def model_(self) -> nnx.Module:
        """A new Flax NNX module, from what `transform_inputs` gives to the predictions or the logits."""
        validation.check_is_fitted(self)
        return nets.Ensemble(self._members)

    def transform_inputs(self, X: PyTree) -> np.ndarray:
        """The rows as the nets get them."""
        validation.check_is_fitted(self)
        with sklearn.config_context(transform_output="default"):
            return inputs.transform(self.preprocessor_, self._read(X, reset=False), self._names)

    def interactions(self, X: PyTree, key: KeyLike = None, orders: Orders = (1, 2)) -> Interactions:
        """`hkjax.interactions` of `model_` at these rows, by the names of their columns.

        A number counts by a standard deviation of its transformed column, and a category as one input.
        """
        frame, groups, to_inputs = named.by_columns(self.preprocessor_, self.transform_inputs(X), self._names)
        model = nets.Ensemble(self._members._replace(layers=nets.without_offset(self._members)[0]))
        return interactions(lambda row: model(to_inputs(row)), frame, key, orders, groups=groups)

    @property
    def _names(self) -> list[Hashable]:
        return list(self._columns or range(self.n_features_in_))

    def _read(self, X: PyTree, reset: bool) -> pd.DataFrame:
        columns = column_names(X)
        if is_frame(X) and not is_series(X):
            validation.validate_data(self, X, reset=reset, skip_check_array=True)
        else:
            X = validation.validate_data(
                self, X, reset=reset, dtype=(np.float64, np.int64), ensure_all_finite="allow-nan"
            )
        # scikit-learn keeps and compares only names that are text.
        if reset:
            self._columns = columns
            self._read_signs(read := inputs.read(X))
            self._offsets = inputs.find_offsets(read)
        elif columns and self._columns:
            check_same_columns("X", columns, "fit's X", self._columns)
        return inputs.as_pandas(X, self._ranked or {}, self._offsets or {})

    def _read_signs(self, columns: list[Column]) -> None:
        """An ordered category that has a sign is read as its levels' places from here on."""
        self._asked: tuple[Sign, ...] = ()
        self.__dict__.pop("verdict_", None)
        categories = {
            j for j, each in enumerate(columns) if each.categories is not None or not each.is_numeric
        }
        if self.signs is not None:
            unordered = [j for j in categories if not columns[j].is_ordered]
            self._asked = read_signs(self.signs, tuple(self._names), unordered)
        ranked = categories.intersection(j for sign in self._asked if sign.value for j in sign.subset)
        self._ranked = {j: list(columns[j].categories or ()) for j in ranked}

    def _fit(self, frame: pd.DataFrame, targets: np.ndarray, weights: np.ndarray) -> None:
        utils.check_consistent_length(frame, targets)
        widths = [as_count("hidden_layer_sizes", each) for each in np.ravel(self.hidden_layer_sizes).tolist()]
        num_folds = min(as_count("num_folds", self.num_folds, 2), len(frame))
        steps = _default_steps(len(frame)) if self.steps is None else as_count("steps", self.steps)
        if self._asked and targets.shape[1] > 1 + base.is_classifier(self):
            raise ValueError("signs need one target, or two classes. Fit each alone, or leave signs out.")
        rng = np.random.default_rng(utils.check_random_state(self.random_state).randint(2**31 - 1))
        preprocessor = inputs.transformer_for(frame)
        x = preprocessor.fit_transform(frame)
        setup = training.Setup((x.shape[1], *widths, targets.shape[1]), steps, base.is_classifier(self))
        self._members, losses, shares = training.fit(
            x, targets, weights, setup, list(self._candidates.values()), num_folds, rng
        )
        if self._asked:
            columns = inputs.outputs_of(preprocessor), inputs.levels_of(preprocessor, x), tuple(self._names)
            task = signed.Imitation(
                self._members, x, weights, *columns, self._asked, tuple(widths), setup.is_classifier
            )
            self._members, self.verdict_ = signed.fit(task, rng)
        self.preprocessor_ = preprocessor
        self.candidates_ = pd.DataFrame({"held_out_loss": losses, "share": shares}, list(self._candidates))

    def _outputs(self, X: PyTree) -> np.ndarray:
        rows = self.transform_inputs(X)
        return np.asarray(self._members(rows))


def _default_steps(num_rows: int) -> int:
    """They double for every four times the rows."""
    return 1600 << min(max(num_rows.bit_length() - 8, 0) // 2, 3)


def _as_quantities(y: ArrayLike) -> np.ndarray:
    """The targets in float64, unless that loses their spread, which no score could then show."""
    targets = utils.check_array(y, dtype=float, ensure_2d=False, input_name="y")
    rounding = rounding_of_integers(read_columns("y", y)[0])
    if rounding > np.ptp(targets) / 1024:
        raise ValueError(
            f"y has integers that float64 would round by up to {rounding}. Subtract a typical value."
        )
    return targets


@stored
class VariationRegressor(base.MultiOutputMixin, base.RegressorMixin, _VariationEstimator):
    """An average of small SiLU nets, regularised by `data_penalty`, for one target or several.

    It takes an array or a raw DataFrame. Numbers are clipped to the training range and standardised, after
    a power transform if they are skewed. Wild cells, such as −9999, are moved to just beyond the others.
    Text and categories become indicators, and so does being missing. A few strengths of the penalty, none
    among them, are trained on every fold at once. Each keeps its best checkpoint, and the held-out rows
    decide the mixture.

    Args:
        hidden_layer_sizes: the widths of each net.
        signs: maps a column, or a tuple of columns, to +1, -1 or 0, as in `certify.signs`. One net is then
            trained to imitate the average and to have them, and they are proved for all that `predict` can
            be given. A fit that ends without a proof warns. An ordered category may have a sign.
        steps: of Adam, with batches of 128. The default is 1,600, and grows from 512 rows on.
        num_folds: the nets for each candidate.
        random_state: seeds the folds, the nets and the penalty.

    Attributes:
        candidates_: each candidate's held-out loss, on the standardised target, and its share of the average.
        verdict_: with `signs`, the `SignVerdict` on the fitted net.
        preprocessor_: the fitted `ColumnTransformer`.

    Examples:
        >>> import numpy as np
        >>> from hkjax.estimators import VariationRegressor
        >>> x = np.random.default_rng(0).uniform(-1, 1, (200, 3))
        >>> fitted = VariationRegressor(steps=200, random_state=0).fit(x, x[:, 0] * x[:, 2] + x[:, 1])
        >>> list(fitted.interactions(x).strongest(1, order=2))
        [(0, 2)]
    """

    def _fit_labels(self, frame: pd.DataFrame, y: ArrayLike, weights: np.ndarray) -> None:
        targets = _as_quantities(y)
        # Less one of them first, since the scaler takes a small spread about a large mean for none.
        columns, scaler = targets.reshape(len(targets), -1), preprocessing.StandardScaler()
        self._fit(frame, scaler.fit_transform(columns - columns[0]), weights)
        # The target's scale goes into the last layer, so that `model_` predicts in its units.
        kernel, bias = self._members.layers[-1]
        # With 24 bits, its product with the kernel is exact, so proved signs stay proved.
        mantissa, exponent = np.frexp(np.sqrt(scaler.var_))
        spread = np.ldexp(mantissa.astype(np.float32).astype(np.float64), exponent)
        self._members.layers[-1] = kernel * spread, bias * spread + scaler.mean_ + columns[0]
        self._target_shape = targets.shape[1:]

    def predict(self, X: PyTree) -> np.ndarray:
        """The predicted targets."""
        return self._outputs(X).reshape(-1, *self._target_shape)

    def score(self, X: PyTree, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R², as in scikit-learn."""
        return super().score(X, _as_quantities(inputs.as_targets(y)), sample_weight)


@stored
class VariationClassifier(base.ClassifierMixin, _VariationEstimator):
    """`VariationRegressor` for two or more classes. It averages the nets' logits, under the cross-entropy.

    With two classes it takes `signs`, which are those of the log-odds of the second.

    Attributes:
        classes_: the labels, in the order of the probabilities.

    Examples:
        >>> import pandas as pd
        >>> from hkjax.estimators import VariationClassifier
        >>> x = pd.DataFrame({"size": range(60), "kind": ["ash", "elm"] * 30})
        >>> y = ["tall" if size > 30 else "short" for size in x["size"]]
        >>> VariationClassifier(steps=200, random_state=0).fit(x, y).predict(x.iloc[[3, 57]]).tolist()
        ['short', 'tall']
    """

    def _fit_labels(self, frame: pd.DataFrame, y: ArrayLike, weights: np.ndarray) -> None:
        labels = utils.column_or_1d(np.asarray(y), warn=True)
        utils.assert_all_finite(labels, input_name="y")
        multiclass.check_classification_targets(labels)
        classes, indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"y has 1 class, {classes.tolist()[0]!r}. Pass rows of at least two.")
        self._fit(frame, (indices[:, None] == np.arange(len(classes))) * 1.0, weights)
        self.classes_ = classes

    def decision_function(self, X: PyTree) -> np.ndarray:
        """The logits; for two classes, the log-odds of the second."""
        logits = self._outputs(X)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    def predict_proba(self, X: PyTree) -> np.ndarray:
        """Each class's probability."""
        return special.softmax(self._outputs(X), axis=1)

    def predict(self, X: PyTree) -> np.ndarray:
        """The likeliest classes."""
        indices = self._outputs(X).argmax(axis=1)
        return self.classes_[indices]

    def score(self, X: PyTree, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy."""
        return super().score(X, inputs.as_targets(y), sample_weight)
