"""Three ways to turn ``o = W x + b`` into a class."""

import time
import warnings
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils._param_validation import Interval

from ._estimator import AffineClassifier
from ._fit.least_squares import solve_least_squares
from ._fit.model import PROBIT, SOFTMAX, SQUARES, Array
from ._fit.newton import minimise
from ._fit.problem import Problem
from ._fit.shortcuts import in_row_space, start_from_a_sample


def warn_if_short(estimator: AffineClassifier, trouble: str | None) -> None:
    if trouble:
        message = f"{type(estimator).__name__} did not converge to the optimum: {trouble}."
        warnings.warn(message, ConvergenceWarning, stacklevel=5)


class LikelihoodClassifier(AffineClassifier):
    """A model of the classes' probabilities, fitted by penalised maximum likelihood."""

    _kernel: ClassVar[str]
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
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
        tol: float = 1e-6,
        max_iter: int = 200,
        warm_start: bool = False,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight
        self.tol = tol
        self.max_iter = max_iter
        self.warm_start = warm_start
        self.random_state = random_state
        self.verbose = verbose

    def _start(self, problem: Problem, priors: Array, classes: Array) -> Array:
        model, centre = problem.model, problem.centre
        if self.warm_start and hasattr(self, "coef_"):
            if self.coef_.shape[1] != model.columns or not np.array_equal(self.classes_, classes):
                raise ValueError("warm_start needs the same features and classes as the last fit")
            b = self.intercept_ + (0 if centre is None else (self.coef_ * centre).sum(axis=1))
            w = self.coef_.astype(float)
            if model.ignores_shift:  # steps never change the sums over the classes
                w, b = w - (0 if problem.l1 else w.mean(axis=0)), b - b.mean()
            return model.join(w.T, b * model.intercept)
        theta = np.zeros(model.size)
        if model.intercept:
            # About the best constant model. A very rare class starts higher, since its curvature
            # would be so small that the first steps overshoot.
            b = np.log(np.where(priors > 0, np.maximum(priors, 0.3 / len(priors)), 1e-16))
            b = b - b.max() if model.loss is SOFTMAX else -np.sqrt(1 + 2 * (b.max() - b))
            theta[-model.outputs :] = b[1] - b[0] if model.outputs == 1 else b - b.mean()
        return start_from_a_sample(problem, theta)

    def _solve(
        self, problem: Problem, priors: Array, classes: Array, unit: float
    ) -> tuple[Array, Array]:
        def report(step: int, value: float, gap: float) -> None:
            print(
                f"step {step:3}  objective {value * unit:<16.10g}  estimated gap {gap:7.1e}  "
                f"time {time.perf_counter() - began:.4f} s",
                flush=True,
            )

        began = time.perf_counter()
        seed = self.random_state
        problem.seed = int(
            seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        )
        solve = partial(
            minimise, tol=self.tol, max_iter=self.max_iter, report=report if self.verbose else None
        )
        result = in_row_space(problem, self._start(problem, priors, classes), solve)
        warn_if_short(self, result.trouble)
        self.n_iter_, self.loss_curve_ = len(result.curve), [float(v * unit) for v in result.curve]
        return problem.model.split(result.theta)

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class, in the order of `classes_`.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask array of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_classes)
        """
        return self._outputs(X, self._kernel)

    def predict_log_proba(self, X: Any) -> Any:
        """Return the logarithm of `predict_proba`, finite even where that is 0.

        Parameters
        ----------
        X : array_like, sparse matrix or Dask array of shape (n_samples, n_features)

        Returns
        -------
        array of shape (n_samples, n_classes)
        """
        return self._outputs(X, f"log_{self._kernel}")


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
    tol : float
        The fit ends when the objective is within `tol` (relative) of the optimum, and the
        probabilities are within its square root.
    max_iter : int
        The most Newton steps.
    warm_start : bool
        Start from the last fit.
    random_state : int, RandomState or None
        Seeds the preconditioner's sample. It changes the path, not the optimum.
    verbose : bool
        Print the objective, the estimated gap and the time after each step.

    Attributes
    ----------
    coef_ : ndarray of shape (n_classes, n_features), or (1, n_features) for two classes
    intercept_ : ndarray of shape (n_classes,) or (1,)
    classes_ : ndarray of shape (n_classes,)
    n_iter_ : int
    loss_curve_ : list of float
        The objective after each step.

    Examples
    --------
    >>> SoftmaxClassifier().fit([[0], [1], [8], [9]], list("aabb")).predict([[2], [7]])
    array(['a', 'b'], dtype='<U1')
    """

    __module__ = "fastsoftmax"  # the name in pickles, wherever this file moves
    _loss, _kernel = SOFTMAX, "softmax"
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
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
        tol: float = 1e-6,
        max_iter: int = 200,
        warm_start: bool = False,
        random_state: Any = 0,
        verbose: bool = False,
    ) -> None:
        super().__init__(
            C,
            fit_intercept=fit_intercept,
            class_weight=class_weight,
            tol=tol,
            max_iter=max_iter,
            warm_start=warm_start,
            random_state=random_state,
            verbose=verbose,
        )
        self.l1_ratio = l1_ratio

    def _penalties(self, strength: float) -> tuple[float, float]:
        return strength * (1 - self.l1_ratio), strength * self.l1_ratio


class ProbitClassifier(LikelihoodClassifier):
    """Multinomial probit: each output gets independent N(0, 1) noise, and the largest wins.

    With two classes, the one row of coefficients means ``Phi(w x + b)``.

    Parameters
    ----------
    C, fit_intercept, class_weight, tol, max_iter, warm_start, random_state, verbose
        As in `SoftmaxClassifier`, whose attributes it has too. The penalty is L2.

    Examples
    --------
    >>> ProbitClassifier().fit([[0], [1], [8], [9]], [0, 0, 1, 1]).predict_proba([[4.5]]).round(3)
    array([[0.5, 0.5]])
    """

    __module__ = "fastsoftmax"
    _loss, _kernel = PROBIT, "probit"


class LeastSquaresClassifier(AffineClassifier):
    """Ridge regression on one-hot labels, with ``alpha = 1 / C``.

    That is the most likely fit of ``y = o + noise`` under Gaussian noise. Its outputs are not
    probabilities, so it has no `predict_proba`.

    Parameters
    ----------
    C, fit_intercept, class_weight
        As in `SoftmaxClassifier`.

    Attributes
    ----------
    coef_, intercept_, classes_
        As in `SoftmaxClassifier`. With two classes, the score is ``o[1] - o[0]``.
    sigma_ : float
        The noise's standard deviation: the root mean square of the residuals of all outputs.

    Examples
    --------
    >>> LeastSquaresClassifier().fit([[0], [1], [8], [9]], [0, 0, 1, 1]).predict([[2], [7]])
    array([0, 1])
    """

    __module__ = "fastsoftmax"
    _loss = SQUARES

    def __init__(
        self, C: float = 1.0, *, fit_intercept: bool = True, class_weight: Any = None
    ) -> None:
        self.C = C
        self.fit_intercept = fit_intercept
        self.class_weight = class_weight

    def _solve(
        self, problem: Problem, priors: Array, classes: Array, unit: float
    ) -> tuple[Array, Array]:
        result = solve_least_squares(problem, priors)
        warn_if_short(self, result.trouble)
        squares = 2 * (result.curve[-1] - problem.penalty(result.theta))
        self.sigma_ = float(np.sqrt(max(squares, 0) / (problem.count * len(classes))))
        w, b = problem.model.split(result.theta)
        return (np.diff(w), np.diff(b)) if len(classes) == 2 else (w, b)
