"""What the three classifiers share: the way to a fit, and prediction."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.chunk import Chunk, TrainingData
from .._data.features import check_features, is_plain, result_type
from .._data.labels import Labels, in_class_order
from .._objective.losses import Loss
from .._passes import Op
from .._solver.minimise import Result
from .._solver.newton import Settings
from .._solver.path import Path
from .._solver.problem import Problem
from .._types import Array
from . import diagnosis, pickles
from .layer import Layer
from .training import Training

DEFAULT_TOL, DEFAULT_MAX_ITER = 1e-6, 200


@dataclass(frozen=True)
class Input:
    """What `fit` was given, once it has been validated."""

    X: Any  # a matrix, or a Dask array whose chunks have known sizes
    rows: TrainingData
    class_names: Array | None  # if y is a DataFrame with a column for each
    single: bool  # whether results for such an X are float32

    @property
    def count(self) -> int:
        return int(self.X.shape[0])


def is_dask(X: Any) -> bool:
    return "dask" in sys.modules and sys.modules["dask"].is_dask_collection(X)


class AffineClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose outputs are ``X @ coef_.T + intercept_``."""

    _loss: ClassVar[Loss]
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        "C": [Interval(Real, 0, np.inf, closed="right")],
        "fit_intercept": ["boolean"],
        "class_weight": [dict, StrOptions({"balanced"}), None],
        "counts": ["boolean"],
        "penalty_factor": ["array-like", None],
    }
    C: float
    fit_intercept: bool
    class_weight: Any
    counts: bool
    penalty_factor: Any
    coef_: Array
    intercept_: Array
    classes_: Array

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> pickles.State:
        return pickles.stamped(super().__getstate__())

    def __setstate__(self, state: pickles.State) -> None:
        super().__setstate__(pickles.migrated(state))

    def _check(self, X: Any, reset: bool) -> Any:
        """The validated X, or a Dask array whose chunks are validated when they are read."""
        checked: Any
        if is_dask(X):
            from .._data.dask_input import by_rows

            checked, described = by_rows(X), X._meta
        else:
            checked, described = check_features(X), X
            if reset and checked is X:  # The general way below takes a tenth of a small fit.
                self.n_features_in_ = checked.shape[1]
                self.__dict__.pop("feature_names_in_", None)
                return checked
        described = described if hasattr(X, "columns") else checked
        validate_data(self, described, reset=reset, skip_check_array=True)
        return checked

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask collection of shape (n_samples, n_features)
            It needs no scaling.
        y : array_like of shape (n_samples,) or (n_samples, n_classes)
            Labels of any kind, or a matrix of probabilities or, with ``counts=True``, of counts.
        sample_weight : array_like of shape (n_samples,), optional
            A weight of k is the same as k copies of the row.

        Returns
        -------
        self
        """
        with self._fitting(y):
            data = self._read(X, y, sample_weight)
            self._fit(data, *self._prepare(data, data.rows))
        return self

    @contextmanager
    def _fitting(self, y: Any) -> Iterator[None]:
        """Check the parameters, and undo whatever a fit that fails has set."""
        self._validate_params()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        before = vars(self).copy()
        try:
            with np.errstate(all="ignore"):  # The solver expects underflow, and wild trial steps.
                yield
        except BaseException:
            self.__dict__ = before
            raise

    def _read(self, X: Any, y: Any, sample_weight: Any, reset: bool = True) -> Input:
        checked, (y, names) = self._check(X, reset), in_class_order(y)
        rows: TrainingData
        if is_dask(checked):
            from .._data.dask_input import sized
            from .._data.dask_rows import DaskChunks

            rows = DaskChunks(checked := sized(checked), y, sample_weight, self.counts)
        else:
            rows = Chunk(checked, y, sample_weight, self.counts)
        return Input(checked, rows, names, result_type(X) is np.float32)

    def _prepare(self, data: Input, rows: TrainingData) -> tuple[Training, Problem]:
        """For these rows of the data, at C = 1."""
        columns = getattr(self, "feature_names_in_", None)
        options = data.X.shape[1], bool(self.fit_intercept), self.class_weight, columns
        training = Training.of(rows.census(), data.class_names, self._loss, *options)
        return training, training.problem(rows, self._l1_ratio(), self.penalty_factor, self._seed())

    def _fit(self, data: Input, training: Training, problem: Problem) -> None:
        problem = training.at(problem, self._C())
        path = Path(self._start(training, problem), self._settings(training))
        result = training.solve(path, problem)
        diagnosis.warn_if_short(type(self).__name__, training, problem, result, stacklevel=3)
        self._keep(data, training, problem, result)

    def _C(self) -> float:
        return self.C

    def _l1_ratio(self) -> float:
        return 0.0

    def _seed(self) -> int:
        return 0

    def _start(self, training: Training, problem: Problem) -> Array:
        return training.cold_start()

    def _settings(self, training: Training) -> Settings:
        return Settings(DEFAULT_TOL, DEFAULT_MAX_ITER)

    def _keep(self, data: Input, training: Training, problem: Problem, result: Result) -> None:
        """Set the fitted attributes."""
        w, self.intercept_ = training.coefficients(result.theta)
        self.coef_, self.classes_, self._float32_results = w.T, training.classes, data.single
        self.optimality_gap_ = diagnosis.relative_gap(problem, result)

    def _layer(self, X: Any, op: Op) -> tuple[Any, Layer]:
        """The checked X, and what to apply to it."""
        known = vars(self)
        if (
            is_plain(X)
            and X.shape[1] == known.get("n_features_in_")
            and "feature_names_in_" not in known
        ):
            single = X.dtype == np.float32
        else:
            check_is_fitted(self)
            single, X = result_type(X) is np.float32, self._check(X, reset=False)
        coef, intercept = np.asarray(self.coef_), np.asarray(self.intercept_)
        outputs, shapes = len(coef), (coef.shape, intercept.shape)
        width = outputs if op is Op.WEIGH else len(self.classes_)
        if shapes != ((outputs, X.shape[1]), (outputs,)) or width not in (outputs, max(outputs, 2)):
            raise ValueError(
                f"coef_ and intercept_ have shapes {shapes}, "
                "which do not fit together with X and classes_"
            )
        single = single and (known.get("_float32_results") or coef.dtype == np.float32)
        dtype = np.float32 if single else np.float64
        return X, Layer(coef.T, intercept, op, self._loss.rate(outputs), width, dtype)

    def _outputs(self, X: Any, op: Op) -> Any:
        """A row kernel's result on each row's outputs."""
        X, layer = self._layer(X, op)
        if not is_plain(X) and is_dask(X):
            from .._data.dask_input import map_rows

            return map_rows(layer, X, layer.empty(0))
        return layer(X)

    def decision_function(self, X: Any) -> Any:
        """Return the outputs ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask collection of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_classes), or (n_samples,) for two classes
            With two classes, a positive score means the second.
        """
        outputs = self._outputs(X, Op.WEIGH)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def predict(self, X: Any) -> Any:
        """Return the class with the largest output.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask collection of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,)
        """
        places, classes = self._outputs(X, Op.ARGMAX).astype(np.intp), np.asarray(self.classes_)
        if isinstance(places, np.ndarray):
            return classes[places]
        return places.map_blocks(classes.take, meta=classes[:0])

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted accuracy.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. A matrix y scores as the labelled rows that it stands for.

        Returns
        -------
        float
        """
        places, classes = self._outputs(X, Op.ARGMAX).astype(np.intp), np.asarray(self.classes_)
        y, _ = in_class_order(y, classes)
        if isinstance(places, np.ndarray):
            labels = Labels(y, sample_weight, len(places), self.counts)
            right, total = labels.count_right(places, classes)
        else:
            from .._data.dask_rows import count_right

            right, total = count_right(places, y, sample_weight, self.counts, classes)
        if not 0 < total < np.inf:
            raise ValueError(f"the weights of the rows add up to {total}, so there is no mean")
        return float(right / total)
