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
from .base import DEFAULT_MAX_ITER, DEFAULT_TOL
from .training import Training

if TYPE_CHECKING:
    from .classifiers import LikelihoodClassifier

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
    theta = _in_basis(problem, fitted := _fitted(model, training, problem), basis)
    units: Literal["rows", "labels", "groups"] | None = None
    if covariance == "robust":
        units = "groups" if groups is not None else "labels" if model.counts else "rows"
    free = np.delete(np.arange(len(classes)), place)
    request = Request(model._derivatives, basis, theta - theta[place], free, units)
    codes = None if groups is None else _group_codes(groups, data.count)
    found = estimate(problem.rows, request, codes, problem.survey.mass, training.unit, centre)
    if found is None or found.is_flat:
        _refuse_separation(training, problem, fitted)
    if found is None:
        raise ValueError(
            "the likelihood is too flat in some direction for standard errors to be computed. Look "
            "for classes that are nearly separated, and for cells far from the rest of their column"
        )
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


def _refuse_separation(training: Training, problem: Problem, theta: Array) -> None:
    settings = Settings(DEFAULT_TOL, DEFAULT_MAX_ITER, training.plan.centre)
    result = Path(problem.recentre(theta), settings).solve(problem)
    if result.ending in (Ending.SEPARATED, Ending.UNDECIDED):
        explanation = diagnosis.explain(training, problem, result)
        raise ValueError(f"standard errors need an optimum of the likelihood, and {explanation}")


def _fitted(model: "LikelihoodClassifier", training: Training, problem: Problem) -> Array:
    """The model's parameters, if they are those of a finished fit to this problem."""
    theta = training.warm_start(np.asarray(model.coef_, float), np.asarray(model.intercept_, float))
    stored, value = model.loss_curve_[-1], problem.rows.loss(theta) * training.unit
    share = SAME_IN_FLOAT32 if np.isnan(model.optimality_gap_) else SAME_OBJECTIVE
    if model.optimality_gap_ > max(model.tol, DEFAULT_TOL):
        fault = "the fit did not converge, so it has no summary. Its warning says why"
    elif not abs(value - stored) <= share * stored:
        fault = f"{OTHER_DATA}: the objective was {stored:.10g}, and is now {value:.10g}"
    else:
        return theta
    _refuse_separation(training, problem, theta)  # It would be the better explanation.
    raise ValueError(fault)


def _in_basis(problem: Problem, theta: Array, basis: Basis) -> Array:
    """The solver's parameters as (classes x columns of the basis)."""
    w, b = problem.model.split(theta)
    stacked = problem.model.to_classes(np.vstack([w, b + basis.means @ w]))
    width = basis.matrix.shape[1]
    # One class at a time, since a solve for several would wake BLAS's threads beside ours.
    return np.array([linalg.solve_triangular(basis.matrix[:width], s) for s in stacked[:width].T])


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
