"""Softmax regression whose C is chosen by cross-validation."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.metrics import check_scoring, get_scorer_names
from sklearn.model_selection import check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.validation import check_is_fitted

from .._data.labels import Labels, in_class_order
from .._solver.problem import Problem
from .._types import Array
from . import grids
from .base import DEFAULT_MAX_ITER, DEFAULT_TOL, Input, is_dask
from .classifiers import SoftmaxClassifier
from .folds import Fold
from .public import public
from .training import Training

# A score has levelled off if the last tenfold change in C gained less than this share of its range.
LEVEL = 1e-3
MOST_GROWTHS = 12  # Each adds a factor of about 10. Scores that rise for ever must end somewhere.
MOST_TRACED = 100  # coefficients that `plot` draws; more would only fill the picture


@public
class SoftmaxClassifierCV(SoftmaxClassifier):
    """A `SoftmaxClassifier` that chooses its C by cross-validation, and then fits all the rows.

    It chooses as `GridSearchCV` would: the first C with the best mean score over the folds.

    Parameters
    ----------
    Cs : int or array_like
        The values, or how many. The default ones are those of `softmax_path`, and more are added
        until the best one lies inside or the score has levelled off.
    cv : int, splitter or iterable of (train, test)
        A number means so many stratified folds.
    scoring : str or callable
        Any scikit-learn scorer. None means accuracy.
    l1_ratio, fit_intercept, class_weight, counts, penalty_factor, tol, max_iter, random_state
        As in `SoftmaxClassifier`.
    verbose : bool
        Print each fold's score at each C.

    Attributes
    ----------
    C_ : float
    Cs_ : ndarray of shape (n_Cs,)
    scores_ : ndarray of shape (n_folds, n_Cs)
    coef_, intercept_, classes_, optimality_gap_, n_iter_, loss_curve_
        Those of the last fit, at `C_`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> SoftmaxClassifierCV([0.1, 10, 1e5]).fit(*load_iris(return_X_y=True)).C_
    10.0
    """

    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **SoftmaxClassifier._parameter_constraints,
        "Cs": "no_validation",  # type: ignore[dict-item]
        "cv": ["cv_object"],
        "scoring": [StrOptions(set(get_scorer_names())), callable, None],
    }
    warm_start = False

    def __init__(
        self,
        Cs: Any = 15,
        *,
        l1_ratio: float = 0.0,
        cv: Any = 5,
        scoring: Any = "neg_log_loss",
        fit_intercept: bool = True,
        class_weight: Any = None,
        counts: bool = False,
        penalty_factor: Any = None,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.Cs = Cs
        self.l1_ratio = l1_ratio
        self.cv = cv
        self.scoring = scoring
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.counts = counts
        self.penalty_factor = penalty_factor
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state
        self.verbose = verbose

    def _C(self) -> float:
        return float(getattr(self, "C_", 1.0))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose C, and fit the model. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X, y, sample_weight
            As in `SoftmaxClassifier.fit`. The weights count in the scores too.
        groups : array_like of shape (n_samples,), optional
            For a splitter such as `GroupKFold`.

        Returns
        -------
        self
        """
        with self._fitting(y):
            given = grids.given(self.Cs)
            if any(map(is_dask, (y, sample_weight, groups))):  # Splitters need them at hand.
                import dask

                y, sample_weight, groups = dask.compute(y, sample_weight, groups)
            data = self._read(X, y, sample_weight)
            training, problem = self._prepare(data, data.rows)
            self._traced = _most_telling(training, problem)
            folds = self._folds(data, X, y, sample_weight, groups)
            if given is None:
                null, settings = training.null_model(), self._settings(training)
                self._search(folds, grids.default(self.Cs, problem, null, settings))
                self._grow(folds)
            else:
                self._search(folds, given)
            self.C_ = float(self.Cs_[self._best()])
            self._fit(data, training, problem)
        return self

    def _folds(self, data: Input, X: Any, y: Any, sample_weight: Any, groups: Any) -> list[Fold]:
        labels = Labels(in_class_order(y)[0], sample_weight, data.count, self.counts)
        likeliest = labels.likeliest()
        options = self.get_params().keys() - {"Cs", "cv", "scoring", "verbose"}
        model = SoftmaxClassifier(**{name: getattr(self, name) for name in options})
        model.n_features_in_ = self.n_features_in_
        if hasattr(self, "feature_names_in_"):
            model.feature_names_in_ = self.feature_names_in_
        scoring = None
        if self.scoring != "neg_log_loss":
            if is_dask(X):
                X = data.X
                model.__dict__.pop("feature_names_in_", None)
            scorer = check_scoring(model, self.scoring)
            X, y = indexable(X, y)
            scoring = partial(_on_rows, scorer, X, y, labels.weights)
        splits = check_cv(self.cv, likeliest, classifier=True).split(data.X, likeliest, groups)
        places = np.arange(data.count)  # Indexing these takes masks and negative indices too.
        folds = [Fold(model, data, places[train], places[test], scoring) for train, test in splits]
        if not folds:
            raise ValueError("cv gave no splits; a generator of splits can be used only once")
        return folds

    def _scan(self, folds: list[Fold], Cs: Array) -> tuple[Array, Array]:
        """The scores (folds x Cs), and the traced coefficients' means over the folds."""
        scores, traces = np.empty((len(folds), len(Cs))), np.zeros((len(Cs), len(self._traced[0])))
        order, began = Cs.argsort(kind="stable"), time.perf_counter()
        for number, fold in enumerate(folds):
            for place, (score, w) in zip(order, fold.fits(Cs[order]), strict=True):
                scores[number, place] = score
                traces[place] += w[self._traced] / len(folds)
                if self.verbose:
                    print(
                        f"fold {number + 1} of {len(folds)}  C {Cs[place]:<10.4g}  "
                        f"score {score:<12.6g}  time {time.perf_counter() - began:.3f} s",
                        flush=True,
                    )
        return scores, traces

    def _search(self, folds: list[Fold], Cs: Array) -> None:
        self.Cs_, (self.scores_, self._traces) = Cs, self._scan(folds, Cs)

    def _best(self) -> int:
        means = self.scores_.mean(axis=0)
        if np.isnan(means).all():
            raise ValueError("at every C, the scorer gave NaN on some fold")
        return int(np.nanargmax(means))

    def _grow(self, folds: list[Fold]) -> None:
        """Add values at the end of the grid where the best one lies."""
        if len(self.Cs_) < 2:
            return
        ratio = self.Cs_[1] / self.Cs_[0]
        decade = min(int(np.ceil(np.log(10) / np.log(ratio))), len(self.Cs_) - 1)
        for _ in range(MOST_GROWTHS):
            means, best = self.scores_.mean(axis=0), self._best()
            inward = 1 if best == 0 else -1
            # Under L1 the first model has no weights, and nor would any before it.
            if 0 < best < len(means) - 1 or (best == 0 and self.l1_ratio):
                return
            spread = np.nanmax(means) - np.nanmin(means)
            if not means[best] - means[best + inward * decade] > LEVEL * spread:
                return
            more = self.Cs_[best] * ratio ** (-inward * np.arange(1.0, decade + 1))
            scores, traces = self._scan(folds, more)
            order = np.append(self.Cs_, more).argsort()
            self.Cs_ = np.append(self.Cs_, more)[order]
            self.scores_ = np.hstack([self.scores_, scores])[:, order]
            self._traces = np.vstack([self._traces, traces])[order]

    def plot(self) -> Any:
        """Draw the score with its spread, and the coefficients, against C. It needs Matplotlib.

        The coefficients are means over the folds. A large model shows the 100 whose columns
        correlate most with their class.

        Returns
        -------
        matplotlib.figure.Figure
        """
        check_is_fitted(self)
        from .plots import draw_search

        columns, outputs = self._traced
        names = getattr(self, "feature_names_in_", None)
        labels = [f"x{j}" if names is None else str(names[j]) for j in columns]
        if len(self.classes_) > 2:
            labels = [
                f"{a}, class {b}" for a, b in zip(labels, self.classes_[outputs], strict=True)
            ]
        title = self.scoring if isinstance(self.scoring, str) else "score"
        return draw_search(self.Cs_, self._best(), self.scores_, title, self._traces, labels)


def _on_rows(
    scorer: Any, X: Any, y: Any, weights: Array | None, rows: Array
) -> Callable[[SoftmaxClassifier], float]:
    options = {} if weights is None else {"sample_weight": weights[rows]}
    X, y = X[rows] if is_dask(X) else _safe_indexing(X, rows), _safe_indexing(y, rows)
    return lambda model: float(scorer(model, X, y, **options))


def _most_telling(training: Training, problem: Problem) -> tuple[Array, Array]:
    """The columns and outputs of the weights whose column correlates most with their class."""
    whole = training.whole
    pulls = np.zeros((whole.columns, whole.outputs))
    if pulls.size > MOST_TRACED and problem.model.classes > 1:
        pulls = training.coefficients(problem.rows.gradient(training.null_model())[1])[0]
        pulls = np.nan_to_num(abs(pulls) / np.sqrt(problem.spreads)[:, None], posinf=0)
    count = min(MOST_TRACED, pulls.size)
    columns, outputs = np.divmod(np.argpartition(-pulls.ravel(), count - 1)[:count], whole.outputs)
    return columns, outputs
