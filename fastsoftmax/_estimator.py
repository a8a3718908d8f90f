"""What the three classifiers share: input checks, the way to a `Problem`, and prediction."""

import sys
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import assert_all_finite
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.validation import check_is_fitted, validate_data

from ._features import Features
from ._fit.data import FLOATS, InMemory, physical_memory
from ._fit.model import Array, Loss, Model
from ._fit.problem import Problem
from ._fit.targets import Census, count_right, refuse_masked
from ._passes import Step, prefers_fortran, run_pass

PLAIN = (np.ndarray, sparse.csr_array, sparse.csr_matrix)  # what needs no conversion
SOLVER_VECTORS = 12  # float64 copies of the parameters that a fit holds at once


def is_dask(X: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)


def has_named_classes(y: Any) -> bool:
    return hasattr(y, "columns") and len(y.columns) > 1


class AffineClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose outputs are ``X @ coef_.T + intercept_``."""

    _loss: ClassVar[Loss]
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "C": [Interval(Real, 0, np.inf, closed="right")],
        "fit_intercept": ["boolean"],
        "class_weight": [dict, StrOptions({"balanced"}), None],
    }
    C: float
    fit_intercept: bool
    class_weight: Any
    coef_: Array
    intercept_: Array
    classes_: Array

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check(self, X: Any, reset: bool) -> Any:
        """An array, CSR matrix or Dask array. The passes notice what is not finite."""
        refuse_masked(X, "X")
        if is_dask(X):
            from ._dask import by_rows

            return validate_data(self, by_rows(X), reset=reset, skip_check_array=True)
        return validate_data(
            self, X, reset=reset, accept_sparse="csr", dtype=FLOATS, ensure_all_finite=False
        )

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask array of shape (n_samples, n_features)
            It needs no scaling.
        y : array_like of shape (n_samples,) or (n_samples, n_classes)
            Labels of any kind, or a matrix of probabilities or counts.
        sample_weight : array_like of shape (n_samples,), optional
            A weight of k is the same as k copies of the row.

        Returns
        -------
        self
        """
        self._validate_params()
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        before = vars(self).copy()
        try:
            self._fit(self._check(X, reset=True), y, sample_weight)
        except BaseException:
            self.__dict__ = before
            raise
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any) -> None:
        from_chunks: Any = InMemory
        if is_dask(X):
            from ._dask import Distributed as from_chunks
        if named := has_named_classes(y):
            y = y[sorted(y.columns)]
        data = from_chunks(X, y, sample_weight)
        census = data.census()
        classes = np.asarray(y.columns) if named else census.classes
        class_weight = self._class_weight(classes, census)
        totals = census.totals * class_weight
        if not np.isfinite(totals.sum()):
            raise ValueError("the weights of the rows add up to infinity; scale them down")
        if not totals.any():
            raise ValueError("the weights of all rows are zero")
        if np.count_nonzero(totals) < 2:
            raise ValueError(
                f"y has only one class with any weight, {classes[totals.argmax()]}; "
                "a classifier needs at least 2 classes"
            )
        fortran = prefers_fortran(census.sparse, len(classes))
        model = Model(self._loss, X.shape[1], len(classes), fortran, bool(self.fit_intercept))
        check_memory(model)
        # Weights of mean 1 stay in the range of float32. The penalty shrinks with them.
        unit = totals.sum() / census.rows
        centre = census.centre if self.fit_intercept else None
        rows = data.rows(model, census.classes, class_weight / unit, centre)
        problem = Problem(
            model,
            rows,
            census.rows,
            census.entries,
            census.sparse,
            X.dtype,
            centre,
            *self._penalties(1 / (self.C * unit)),
        )
        w, b = self._solve(problem, totals / totals.sum(), classes, unit)
        self.classes_ = classes
        self.coef_ = np.array(w.T, np.float32 if X.dtype == np.float32 else np.float64)
        # The intercept absorbs the rounding of the coefficients.
        self.intercept_ = (b if centre is None else b - (self.coef_ * centre).sum(axis=1)).astype(
            self.coef_.dtype
        )

    def _class_weight(self, classes: Array, census: Census) -> Array:
        if self.class_weight is None:
            return np.ones(len(classes))
        with np.errstate(divide="ignore", invalid="ignore"):
            weights = compute_class_weight(
                self.class_weight, classes=classes, y=classes, sample_weight=census.totals
            )
        weights = np.where(census.totals > 0, weights, 0)
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(
                f"class_weight must be finite and not negative, got {self.class_weight}"
            )
        return weights

    def _penalties(self, strength: float) -> tuple[float, float]:
        """The factors of the L2 and the L1 penalty."""
        return strength, 0.0

    def _solve(
        self, problem: Problem, priors: Array, classes: Array, unit: float
    ) -> tuple[Array, Array]:
        """The weights (features x outputs), and the intercepts for X less its centre."""
        raise NotImplementedError

    def _outputs(self, X: Any, kernel: str | None) -> Any:
        """Each row's outputs, or a row kernel's result on them."""
        plain = type(X) in PLAIN and X.ndim == 2 and X.dtype in FLOATS and X.shape[0]
        known = vars(self)
        if not plain or X.shape[1] != known.get("n_features_in_") or "feature_names_in_" in known:
            check_is_fitted(self)
            X = self._check(X, reset=False)
        outputs = len(self.coef_)
        width = outputs if kernel is None else len(self.classes_)
        shapes = self.coef_.shape, self.intercept_.shape
        if shapes != ((outputs, X.shape[1]), (outputs,)) or width not in (
            outputs,
            2 if outputs == 1 else outputs,
        ):
            raise ValueError(
                f"coef_ and intercept_ have shapes {shapes}, "
                "which do not fit together with X and classes_"
            )
        layer = (self.coef_, self.intercept_, kernel, self._loss.rate(outputs), width)
        if is_dask(X):
            from ._dask import map_rows

            return map_rows(apply_layer, X, width, *layer)
        return apply_layer(X, *layer)

    def decision_function(self, X: Any) -> Any:
        """Return the outputs ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask array of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_classes), or (n_samples,) for two classes
            With two classes, a positive score means the second.
        """
        outputs = self._outputs(X, None)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def _predicted_index(self, X: Any) -> Any:
        scores = self.decision_function(X)
        return (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)

    def predict(self, X: Any) -> Any:
        """Return the class with the largest output.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask array of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples,)
        """
        index = self._predicted_index(X)
        if is_dask(index):
            return index.map_blocks(self.classes_.take, meta=self.classes_[:0])
        return self.classes_[index]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the weighted accuracy.

        Parameters
        ----------
        X, y, sample_weight
            As in `fit`. A matrix of counts scores as the rows that it stands for.

        Returns
        -------
        float
        """
        if has_named_classes(y) and set(y.columns) == set(self.classes_):
            y = y[list(self.classes_)]
        args = self._predicted_index(X), y, sample_weight, self.classes_
        if is_dask(X):
            from ._dask import sum_rows

            right, total = sum_rows(count_right, *args)
        else:
            right, total = count_right(*args)
        return float(right / total)


def apply_layer(
    X: Any, coef: Array, intercept: Array, kernel: str | None, rate: float, width: int
) -> Array:
    dtype: Any = np.float32 if X.dtype == coef.dtype == np.float32 else np.float64
    refuse_masked(X, "X")
    out = np.empty((X.shape[0], width), dtype)
    if len(out):
        if dtype == np.float32 and abs(intercept).max() > 64:
            dtype = np.float64  # X is far from 0, so its products cancel the intercepts
        w = coef.T if isinstance(X, np.ndarray) else np.ascontiguousarray(coef.T, dtype)
        step = Step(kernel or "weigh", w, intercept, out=out, rate=rate)
        if np.isnan(
            run_pass(Features(X), dtype, width, len(coef), step, measure=True).largest_input
        ):
            assert_all_finite(X, input_name="X")
            raise ValueError(f"the outputs overflow {out.dtype}: X holds values that are too large")
    return out


def check_memory(model: Model) -> None:
    need, have = SOLVER_VECTORS * 8 * model.size, physical_memory()
    if need > have:
        raise MemoryError(
            f"a model of {model.columns} features and {model.classes} classes needs about "
            f"{need / 1e9:.0f} GB to fit, and this machine has {have / 1e9:.0f} GB of memory. "
            "Check that y holds classes, not identifiers"
        )
