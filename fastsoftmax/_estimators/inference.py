"""A classifier's `summary`: the checks that keep its table honest, and the way to the estimates."""

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from scipy import linalg, special
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from .._inference.basis import Basis, orthonormal
from .._inference.estimates import check_size, estimate
from .._inference.information import Request
from .._inference.summary import Summary
from .._solver.minimise import Ending
from .._solver.newton import Settings
from .._solver.path import Path
from .._solver.problem import Problem
from .._types import Array
from . import diagnosis
from .base import DEFAULT_MAX_ITER
from .training import Training

if TYPE_CHECKING:
    from .classifiers import LikelihoodClassifier

# A fit is within 1e-6 of a log-likelihood that may be a million, which is a whole standard error.
# So the solver goes on to this.
FINAL_TOL = 1e-10
# The same data gives the fit's objective again to this share. Release 0.1 stored float32.
SAME_OBJECTIVE, SAME_IN_FLOAT32 = 1e-9, 1e-5
OTHER_DATA = "summary needs the data, the weights and the parameters that the model was fitted with"


@np.errstate(all="ignore")
def summarise(
    model: "LikelihoodClassifier",
    X: Any,
    y: Any,
    sample_weight: Any,
    base: Any,
    covariance: str,
    groups: Any,
) -> Summary:
    check_is_fitted(model)
    _check_options(model, covariance, groups)
    classes, columns = np.asarray(model.classes_), model.n_features_in_
    check_size(len(classes), columns)
    if base is not None and base not in classes.tolist():
        raise ValueError(f"base is {base!r}, but the classes are {classes.tolist()}")
    place = 0 if base is None else classes.tolist().index(base)
    data = model._read(X, y, sample_weight, reset=False)
    training, problem = model._prepare(data, data.rows)
    problem = training.at(problem, np.inf)
    _check_classes(classes, training)

    names = getattr(model, "feature_names_in_", np.array([f"x{j}" for j in range(columns)]))
    centre = np.zeros(columns) if training.plan.centre is None else training.plan.centre
    basis, has_constant = orthonormal(problem.rows, problem.survey, centre, names)
    theta = _in_basis(problem, _optimum(model, training, problem), basis)
    units: Literal["rows", "labels", "groups"] | None = None
    if covariance == "robust":
        units = "groups" if groups is not None else "labels" if model.counts else "rows"
    free = np.delete(np.arange(len(classes)), place)
    request = Request(model._derivatives, basis, theta - theta[place], free, units)
    codes = None if groups is None else _group_codes(groups, data.count)
    found = estimate(problem.rows, request, codes, problem.survey.mass, training.unit, centre)
    errors = "robust standard errors" if units else "standard errors from the Hessian"
    if groups is not None:
        errors = f"standard errors robust to {found.clusters:,} clusters"
        if found.clusters < 2:
            raise ValueError("groups has only one cluster with weight; a covariance needs many")

    observations = float(problem.survey.mass * training.unit)
    chances = training.priors if has_constant else 1 / len(classes)
    return Summary(
        coef=found.coef,
        covariance=found.covariance,
        marginal_effects=found.effects,
        marginal_std_err=np.sqrt(found.effect_variances),
        log_likelihood=-float(found.loss),
        null_log_likelihood=observations * float(special.xlogy(training.priors, chances).sum()),
        observations=observations,
        classes=classes,
        base=classes.tolist()[place],
        features=names,
        model=f"{'Multinomial' if len(classes) > 2 else 'Binary'} {model._derivatives.name}",
        errors=errors,
        has_intercept=bool(model.fit_intercept),
        has_odds=model._derivatives.has_odds,
        null_parameters=len(free) * has_constant,
    )


def _check_options(model: "LikelihoodClassifier", covariance: str, groups: Any) -> None:
    if covariance not in ("hessian", "robust"):
        raise ValueError(f"covariance must be 'hessian' or 'robust', got {covariance!r}")
    if groups is not None and covariance != "robust":
        raise ValueError("groups are for clustered standard errors; pass covariance='robust' too")
    if model._C() < np.inf and (model.penalty_factor is None or np.any(model.penalty_factor)):
        raise ValueError(
            "a penalty biases the coefficients, so their tests and intervals would not hold. "
            "Fit with C=np.inf for a summary"
        )
    if model.class_weight is not None:
        raise ValueError(
            "class_weight changes the likelihood, so tests and intervals would not hold. Fit "
            "without it, or pass sample_weight if the weights are frequencies"
        )


def _check_classes(classes: Array, training: Training) -> None:
    if training.classes.tolist() != classes.tolist():
        raise ValueError(f"{OTHER_DATA}: y has the classes {training.classes}, not {classes}")
    seen = training.plan.class_weight > 0
    if not seen.all():
        raise ValueError(
            f"classes {classes[~seen].tolist()} have no weight, so their coefficients have no "
            "estimate. Drop those rows, and fit again"
        )


def _optimum(model: "LikelihoodClassifier", training: Training, problem: Problem) -> Array:
    """The fitted parameters, made exact, if they are the optimum of this problem."""
    start = training.warm_start(np.asarray(model.coef_, float), np.asarray(model.intercept_, float))
    settings = Settings(FINAL_TOL, DEFAULT_MAX_ITER, training.plan.centre)
    result = Path(problem.recentre(start), settings).solve(problem)
    if result.ending in (Ending.SEPARATED, Ending.UNDECIDED):
        explanation = diagnosis.explain(training, problem, result)
        raise ValueError(f"standard errors need an optimum of the likelihood, and {explanation}")
    if model.optimality_gap_ > max(model.tol, FINAL_TOL):
        raise ValueError("the fit did not converge, so it has no summary. Its warning says why")
    stored, value = model.loss_curve_[-1], problem.rows.loss(start) * training.unit
    share = SAME_IN_FLOAT32 if np.isnan(model.optimality_gap_) else SAME_OBJECTIVE
    if not abs(value - stored) <= share * stored:
        raise ValueError(f"{OTHER_DATA}: the objective was {stored:.10g}, and is now {value:.10g}")
    return result.theta


def _in_basis(problem: Problem, theta: Array, basis: Basis) -> Array:
    """The solver's parameters as (classes x columns of the basis)."""
    w, b = problem.model.split(theta)
    stacked = problem.model.to_classes(np.vstack([w, b + basis.means @ w]))
    width = basis.matrix.shape[1]
    return linalg.solve_triangular(basis.matrix[:width], stacked[:width]).T


def _group_codes(groups: Any, count: int) -> Array:
    """For each row, its group's number and that group's size."""
    labels = check_array(np.asarray(groups), ensure_2d=False, dtype=None, input_name="groups")
    if labels.shape != (count,):
        raise ValueError(f"groups has shape {labels.shape}; expected one for each of {count} rows")
    try:
        _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    except TypeError as error:
        raise ValueError(f"groups has missing labels, or labels of two kinds: {error}") from None
    return np.c_[codes, sizes[codes]]
