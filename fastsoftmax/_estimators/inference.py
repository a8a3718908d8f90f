"""A classifier's `summary`: the checks that keep its table honest, and the way to the estimates."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import linalg, special
from sklearn.utils.validation import check_is_fitted

from .._data.labels import refuse_missing, sorted_distinct
from .._inference.basis import Basis, orthonormal
from .._inference.estimates import Estimates, check_size, estimate
from .._inference.information import Request, Units
from .._inference.summary import INTERCEPT, Summary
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
    place = _place_of(base, classes)
    data = model._read(X, y, sample_weight, reset=False)
    training, problem = model._prepare(data, data.rows)
    _check_classes(classes, training)
    unnamed = getattr(model, "feature_names_in_", [f"x{j}" for j in range(columns)])
    analysis = Analysis(
        model,
        training,
        training.at(problem, np.inf),
        list(getattr(X, "columns", unnamed)),
        data.single,
    )
    units: Units = None
    if covariance == "robust":
        units = "groups" if groups is not None else "labels" if model.counts else "rows"
    found, basis = analysis.run(
        place, units, None if groups is None else _codes(groups, data.count)
    )
    errors = "robust standard errors" if units else "standard errors from the Hessian"
    if groups is not None:
        errors = f"standard errors robust to {found.clusters:,} clusters"

    observations = float(problem.survey.mass * training.unit)
    chances = training.priors if basis.has_constant else 1 / len(classes)
    return Summary(
        coef=found.coef,
        covariance=found.covariance,
        marginal_effects=found.effects,
        marginal_std_err=np.sqrt(found.effect_variances),
        log_likelihood=-float(found.loss),
        null_log_likelihood=observations * float(special.xlogy(training.priors, chances).sum()),
        observations=observations,
        classes=classes,
        base=classes[place],
        features=analysis.names,
        model=f"{'Multinomial' if len(classes) > 2 else 'Binary'} {model._derivatives.name}",
        errors=errors,
        has_intercept=bool(model.fit_intercept),
        has_odds=model._derivatives.has_odds,
        null_parameters=(len(classes) - 1) * basis.has_constant,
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


@dataclass
class Analysis:
    model: "LikelihoodClassifier"
    training: Training
    problem: Problem
    names: list[Any]  # of the columns
    single: bool  # whether the user holds X in float32

    def run(self, base: int, units: Units, groups: Array | None) -> tuple[Estimates, Basis]:
        training, problem, model = self.training, self.problem, self.model
        centre = np.zeros(len(self.names)) if training.plan.centre is None else training.plan.centre
        theta = training.warm_start(np.asarray(model.coef_), np.asarray(model.intercept_))
        free = np.delete(np.arange(len(training.classes)), base)

        def attempt(basis: Basis) -> Estimates | None:
            if basis.dependent:
                return None
            start = _in_basis(problem, theta, basis)
            request = Request(model._derivatives, basis, start - start[base], free, units)
            return estimate(
                problem.rows, request, groups, problem.survey.mass, training.unit, centre
            )

        basis = orthonormal(problem, None, centre, self.single)
        if fault := self._fault_of_fit(theta):  # Either of these would be the better explanation.
            self._refuse_dependence(basis)
            self._refuse_separation(theta)
            raise ValueError(fault)
        found = attempt(basis)
        if found is None or found.is_flat:
            # Without separation, the cause may be a far row, which a second basis leaves out.
            self._refuse_separation(theta)
            basis = orthonormal(problem, theta, centre, self.single)
            self._refuse_dependence(basis)
            found = attempt(basis)
        if found is None:
            raise ValueError(
                "the likelihood is too flat in some direction for standard errors to be computed. "
                "Look for classes that are nearly separated"
            )
        self._refuse_vanished(found)
        return found, basis

    def _fault_of_fit(self, theta: Array) -> str | None:
        """Why the model is not a finished fit to this problem, if it is not."""
        model, value = self.model, self.problem.rows.loss(theta) * self.training.unit
        if model.optimality_gap_ > max(model.tol, DEFAULT_TOL):
            return "the fit did not converge, so it has no summary. Its warning says why"
        stored = model.loss_curve_[-1]
        share = SAME_IN_FLOAT32 if np.isnan(model.optimality_gap_) else SAME_OBJECTIVE
        if not abs(value - stored) <= share * stored:
            return f"{OTHER_DATA}: the objective was {stored:.10g}, and is now {value:.10g}"
        return None

    def _refuse_separation(self, theta: Array) -> None:
        settings = Settings(DEFAULT_TOL, DEFAULT_MAX_ITER, self.training.plan.centre)
        result = Path(self.problem.recentre(theta), settings).solve(self.problem)
        if result.ending in (Ending.SEPARATED, Ending.UNDECIDED):
            remedy = "merge or drop the rare level or class"
            cause = diagnosis.explain(self.training, self.problem, result, remedy)
            raise ValueError(f"standard errors need an optimum of the likelihood, and {cause}")

    def _refuse_dependence(self, basis: Basis) -> None:
        if not basis.dependent:
            return
        (column, makers), intercept = basis.dependent, self.problem.model.intercept
        kind = "constant" if intercept else "zero"
        if len(makers):
            kind = f"a combination of columns {[self.names[j] for j in makers]}"
            kind += " and the intercept" * intercept
        raise ValueError(
            "X has linearly dependent columns, whose coefficients are not identified: column "
            f"{self.names[column]!r} is {kind}. Drop it, as you would one level of each "
            "categorical column, and fit again"
        )

    def _refuse_vanished(self, found: Estimates) -> None:
        if found.vanished.any():
            term = [INTERCEPT, *self.names][found.vanished.any(axis=0).argmax()]
            raise ValueError(
                f"the robust variance of {term!r} is zero, because one cluster or row alone "
                "decides that coefficient. Use more clusters, and no dummy columns for the clusters"
            )


def _place_of(base: Any, classes: Array) -> int:
    places = [0] if base is None else np.flatnonzero(classes == base)
    if not len(places):
        raise ValueError(f"base is {base!r}, but the classes are {classes}")
    return int(places[0])


def _in_basis(problem: Problem, theta: Array, basis: Basis) -> Array:
    """The solver's parameters as (classes x columns of the basis)."""
    w, b = problem.model.split(theta)
    stacked = problem.model.to_classes(np.vstack([w, b + basis.means @ w]))
    width = basis.matrix.shape[1]
    # One class at a time, since a solve for several would wake BLAS's threads beside ours.
    return np.array([linalg.solve_triangular(basis.matrix[:width], s) for s in stacked[:width].T])


def _codes(groups: Any, count: int) -> Array:
    """For each row, its group's number and that group's size."""
    labels = np.asarray(groups)
    # NumPy turns a NaN among strings into text.
    refuse_missing(np.asarray(groups, object) if labels.dtype.kind == "U" else labels, "groups")
    if labels.shape != (count,):
        raise ValueError(f"groups has shape {labels.shape}; expected one for each of {count} rows")
    codes = np.searchsorted(sorted_distinct(labels, "groups"), labels)
    return np.c_[codes, np.bincount(codes)[codes]]
