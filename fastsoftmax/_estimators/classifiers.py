"""Three ways to turn ``o = W x + b`` into a class."""

import time
from collections.abc import Callable
from itertools import count
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import check_is_fitted

from .._inference.derivatives import Derivatives, ProbitDerivatives, SoftmaxDerivatives
from .._inference.summary import Summary
from .._objective.losses import Probit, Softmax, Squares
from .._passes import Op
from .._solver.minimise import Result
from .._solver.newton import Settings
from .._solver.problem import Problem
from .._types import Array
from .base import DEFAULT_MAX_ITER, DEFAULT_TOL, AffineClassifier, Input
from .inference import summarise
from .public import public
from .training import Training


def progress_printer(unit: float) -> Callable[[float, float], None]:
    began, steps = time.perf_counter(), count(1)

    def report(value: float, gap: float) -> None:
        print(
            f"step {next(steps):3}  objective {value * unit:<16.10g}  estimated gap {gap:7.1e}  "
            f"time {time.perf_counter() - began:.4f} s",
            flush=True,
        )

    return report


class LikelihoodClassifier(AffineClassifier):
    """A model of the classes' probabilities, fitted by penalised maximum likelihood."""

    _probabilities: ClassVar[Op]
    _log_probabilities: ClassVar[Op]
    _derivatives: ClassVar[Derivatives]
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **AffineClassifier._parameter_constraints,
        "tol": [Interval(Real, 0, None, closed="left")],
        "max_iter": [Interval(Integral, 1, None, closed="left")],
        "warm_start": ["boolean"],
        "random_state": ["random_state"],
        "verbose": ["verbose"],
    }

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        counts: bool = False,
        penalty_factor: Any = None,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        warm_start: bool = False,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.counts = counts
        self.penalty_factor = penalty_factor
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def _seed(self) -> int:
        seed = self.random_state
        return int(seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31))

    def _start(self, training: Training, problem: Problem) -> Array:
        if not (self.warm_start and hasattr(self, "coef_")):
            return training.cold_start()
        coef, whole = np.asarray(self.coef_, float), training.whole
        intercept = np.asarray(getattr(self, "intercept_", np.zeros(len(coef))), float)
        same = np.array_equal(getattr(self, "classes_", training.classes), training.classes)
        if not same or (coef.shape, intercept.size) != ((whole.outputs, whole.columns), len(coef)):
            raise ValueError(
                "warm_start needs the same features and classes as the last fit: "
                f"a coef_ of shape {whole.outputs, whole.columns}, for {training.classes}"
            )
        return problem.recentre(training.warm_start(coef, intercept.ravel()))

    def _settings(self, training: Training) -> Settings:
        report = progress_printer(training.unit) if self.verbose else None
        return Settings(self.tol, self.max_iter, training.plan.centre, report)

    def _keep(self, data: Input, training: Training, problem: Problem, result: Result) -> None:
        super()._keep(data, training, problem, result)
        self.loss_curve_ = [
            float(value * training.unit) for value in result.curve or [result.value]
        ]
        self.n_iter_ = len(self.loss_curve_)

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class, in the order of `classes_`.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask collection of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_classes)
        """
        return self._outputs(X, self._probabilities)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`, finite even where that is 0.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask collection of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_classes)
        """
        return self._outputs(X, self._log_probabilities)

    def summary(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        base: Any = None,
        covariance: str = "hessian",
        groups: Any = None,
    ) -> Summary:
        """Return standard errors, tests and marginal effects for a fit with ``C=np.inf``.

        Parameters
        ----------
        X, y, sample_weight
            What `fit` was given. Weights and counts are frequencies.
        base : label, optional
            The class that the others are compared with. By default it is the first.
        covariance : {"hessian", "robust"}
            The inverse of the observed information, or the sandwich (HC0).
        groups : array_like of shape (n_samples,), optional
            The cluster of each row, for a robust covariance.

        Returns
        -------
        Summary

        Raises
        ------
        ValueError
            If a table would mislead: after a penalised fit, or with separation, dependent columns
            or other data than the model was fitted to.
        MemoryError
            If the covariance would not fit in memory.
        """
        return summarise(self, X, y, sample_weight, base, covariance, groups)


@public
class SoftmaxClassifier(LikelihoodClassifier):
    """Softmax regression (multinomial logistic regression), fitted to its optimum.

    It minimises ``sum(s * loss) + ((1 - l1_ratio) / 2 * |W|^2 + l1_ratio * |W|_1) / C``, as
    scikit-learn's `LogisticRegression` does. There is no solver to choose, and X needs no scaling.

    Parameters
    ----------
    C : float
        The inverse of the penalty's strength. ``inf`` means no penalty.
    l1_ratio : float
        From 0 (L2) to 1 (L1). Above 0, coefficients can be exactly zero.
    fit_intercept : bool
        The intercept is not penalised.
    class_weight : dict or "balanced", optional
    counts : bool
        Whether a matrix y holds counts. By default its rows must be probabilities.
    penalty_factor : array_like of shape (n_features,), optional
        What each column's whole penalty is multiplied by. 0 leaves a column free.
    tol : float
        The fit ends when the objective is proved to be within `tol` (relative) of the optimum,
        and the probabilities have settled to within its square root.
    max_iter : int
        The most Newton steps.
    warm_start : bool
        Start from `coef_` and `intercept_`: those of the last fit, or set by hand.
    random_state : int, RandomState or None
        Seeds the preconditioner's sample. It changes the path, not the optimum.
    verbose : bool
        Print the objective, the estimated gap and the time after each step.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,) or (1,)
    classes_ : ndarray of shape (n_classes,)
    optimality_gap_ : float
        A proved bound on how far the objective is above the optimum, relative to that.
    n_iter_ : int
    loss_curve_ : list of float
        The objective after each step.

    Examples
    --------
    >>> SoftmaxClassifier().fit([[0], [1], [8], [9]], list("aabb")).predict([[2], [7]])
    array(['a', 'b'], dtype='<U1')
    """

    _loss, _probabilities, _log_probabilities = Softmax(), Op.SOFTMAX, Op.LOG_SOFTMAX
    _derivatives = SoftmaxDerivatives()
    _parameter_constraints: ClassVar[dict[str, list[object]]] = {
        **LikelihoodClassifier._parameter_constraints,
        "l1_ratio": [Interval(Real, 0, 1, closed="both")],
    }

    def __init__(
        self,
        C: float = 1.0,
        *,
        l1_ratio: float = 0.0,
        fit_intercept: bool = True,
        class_weight: Any = None,
        counts: bool = False,
        penalty_factor: Any = None,
        tol: float = DEFAULT_TOL,
        max_iter: int = DEFAULT_MAX_ITER,
        warm_start: bool = False,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            C,
            fit_intercept=fit_intercept,
            class_weight=class_weight,
            counts=counts,
            penalty_factor=penalty_factor,
            tol=tol,
            max_iter=max_iter,
            warm_start=warm_start,
            random_state=random_state,
            verbose=verbose,
        )
        self.l1_ratio = l1_ratio

    def _l1_ratio(self) -> float:
        return self.l1_ratio

    @property
    def penalty(self) -> str | None:
        """The penalty's name in scikit-learn, which tells `SelectFromModel` to keep non-zeros."""
        if self._C() == np.inf:
            return None
        return "l1" if self.l1_ratio == 1 else "elasticnet" if self.l1_ratio else "l2"

    def to_sklearn(self) -> Any:
        """Return a fitted `LogisticRegression` with the same predictions, for tools that know one.

        It holds copies of the coefficients, and needs nothing from this package.

        Returns
        -------
        sklearn.linear_model.LogisticRegression
        """
        from sklearn.linear_model import LogisticRegression

        check_is_fitted(self)
        lasso = {"l1_ratio": self.l1_ratio, "solver": "saga"} if self.l1_ratio else {}
        twin = LogisticRegression(
            C=self._C(), fit_intercept=self.fit_intercept, class_weight=self.class_weight, **lasso
        )
        for name in vars(self).keys() & {"coef_", "intercept_", "classes_", "feature_names_in_"}:
            setattr(twin, name, np.array(getattr(self, name), order="C"))
        twin.n_features_in_ = twin.coef_.shape[1]
        twin.n_iter_ = np.array([getattr(self, "n_iter_", 0)], np.int32)
        return twin


@public
class ProbitClassifier(LikelihoodClassifier):
    """Multinomial probit: each output gets independent N(0, 1) noise, and the largest wins.

    With two classes, the one row of coefficients means ``Phi(w x + b)``.

    Parameters
    ----------
    C, fit_intercept, class_weight, counts, penalty_factor, tol, max_iter, warm_start, random_state
        As in `SoftmaxClassifier`, whose attributes it has too. The penalty is L2.
    verbose : bool

    Examples
    --------
    >>> ProbitClassifier().fit([[0], [1], [8], [9]], [0, 0, 1, 1]).predict_proba([[4.5]]).round(3)
    array([[0.5, 0.5]])
    """

    _loss, _probabilities, _log_probabilities = Probit(), Op.PROBIT, Op.LOG_PROBIT
    _derivatives = ProbitDerivatives()


@public
class LeastSquaresClassifier(AffineClassifier):
    """Ridge regression on one-hot labels, with ``alpha = 1 / C``.

    That is the most likely fit of ``y = o + noise`` under Gaussian noise. Its outputs are not
    probabilities, so it has no `predict_proba`.

    Parameters
    ----------
    C, fit_intercept, class_weight, counts, penalty_factor
        As in `SoftmaxClassifier`.

    Attributes
    ----------
    coef_, intercept_, classes_, optimality_gap_
        As in `SoftmaxClassifier`. With two classes, the score is ``o[1] - o[0]``.
    sigma_ : float
        The noise's standard deviation: the root mean square of the residuals of all outputs.

    Examples
    --------
    >>> LeastSquaresClassifier().fit([[0], [1], [8], [9]], [0, 0, 1, 1]).predict([[2], [7]])
    array([0, 1])
    """

    _loss = Squares()

    def __init__(
        self,
        C: float = 1.0,
        *,
        fit_intercept: bool = True,
        class_weight: Any = None,
        counts: bool = False,
        penalty_factor: Any = None,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.counts = counts
        self.penalty_factor = penalty_factor

    def _keep(self, data: Input, training: Training, problem: Problem, result: Result) -> None:
        super()._keep(data, training, problem, result)
        if len(training.classes) == 2:
            self.coef_, self.intercept_ = np.diff(self.coef_, axis=0), np.diff(self.intercept_)
        loss = result.value - problem.penalty.value(problem.model.weights(result.theta))
        residuals = problem.survey.mass * problem.model.classes
        self.sigma_ = float(np.sqrt(2 * max(loss, 0) / residuals))
