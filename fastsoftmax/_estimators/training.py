"""From checked data and an estimator's parameters to a `Problem`, and from its optimum back."""

import warnings
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from .._data import frames
from .._data.chunk import Census, Plan, TrainingData
from .._objective.losses import Loss
from .._objective.model import Model
from .._objective.penalties import Factors, Penalty, penalty_of
from .._passes import prefers_fortran
from .._platform import memory_limit
from .._solver.minimise import Ending, Result
from .._solver.path import Path
from .._solver.problem import Problem
from .._types import Array
from .exact import less_products

SOLVER_VECTORS = 12  # float64 copies of the parameters that a fit holds at once
STRENGTHS = 1e-305, 1e300  # A finite C stays a penalty, and one that float64 can multiply.
FEW_ROWS = 20  # Up to here, any number of classes is plausible. The rule is scikit-learn's.


@dataclass(frozen=True)
class Training:
    """The solver's model has only the classes with weight, and sees X less a centre."""

    classes: Array  # as users name them
    whole: Model  # with all of them
    plan: Plan
    priors: Array  # of the fitted classes
    unit: float  # The rows' weights are divided by this, and so is the objective.
    column_names: Array | None

    @classmethod
    def of(
        cls,
        census: Census,
        names: Array | None,
        loss: Loss,
        columns: int,
        intercept: bool,
        class_weight: Any,
        column_names: Array | None = None,
    ) -> "Training":
        classes = census.classes if names is None else names
        if not census.soft and census.rows > FEW_ROWS and len(classes) > round(census.rows / 2):
            warnings.warn(
                f"y has {len(classes)} classes in {census.rows} rows. The number of unique classes "
                "is greater than 50% of the number of samples, so y may hold identifiers or a "
                "regression target.",
                stacklevel=4,  # the caller of `fit`
            )
        weights = _class_weights(class_weight, classes, census.totals)
        totals = census.totals * weights
        if not np.isfinite(totals.sum()):
            raise ValueError("the weights of the rows add up to infinity; scale them down")
        if not totals.any():
            raise ValueError("the weights of all rows are zero")
        if len(classes) < 2:
            raise ValueError(f"y has only one class, {classes[0]}; a classifier needs at least 2")
        # A class without weight has its optimum at an intercept of -inf, so it is left out.
        fitted = totals > 0 if intercept else np.ones(len(classes), bool)
        count = int(np.count_nonzero(fitted))
        fortran = prefers_fortran(census.sparse, count)
        whole = Model(loss, columns, len(classes), fortran, intercept)
        _check_memory(whole, 1 if census.sparse else SOLVER_VECTORS)
        # Weights of mean 1 stay in the range of float32. The penalty shrinks with them.
        unit = totals.sum() / census.rows
        model = replace(whole, classes=count)
        centre = census.centre if intercept else None
        plan = Plan(model, census.classes, weights / unit, fitted, centre)
        return cls(classes, whole, plan, totals[fitted] / totals.sum(), unit, column_names)

    def problem(
        self, data: TrainingData, l1_ratio: float, penalty_factor: Any, seed: int
    ) -> Problem:
        """The one for C = 1."""
        scale, factors = _checked_factors(penalty_factor, self.plan.model)
        rows = data.rows(self.plan)
        survey = rows.survey()
        if not (finite := np.isfinite(survey.squares)).all():
            place, names = int(finite.argmin()), self.column_names
            raise ValueError(
                "Input X contains NaN, infinity or a value too large to square, "
                f"in column {place if names is None else names[place]!r}"
            )
        if survey.sparse:
            used = int(np.count_nonzero(survey.squares))
            _check_memory(replace(rows.model, columns=used), SOLVER_VECTORS)
        strength = float(np.clip(scale / self.unit, *STRENGTHS)) if scale else 0.0
        return Problem(rows, penalty_of(strength, l1_ratio, factors), survey, seed)

    @staticmethod
    def at(problem: Problem, C: float) -> Problem:
        """The problem for C, from the one for C = 1."""
        penalty = problem.penalty
        if np.isinf(C) or not (whole := penalty.l1 + penalty.l2):
            return problem.under(Penalty())
        strength = float(np.clip(whole / np.float64(C), *STRENGTHS))
        return problem.under(penalty_of(strength, penalty.l1 / whole, penalty.factors))

    def solve(self, path: Path, problem: Problem) -> Result:
        if self.plan.model.classes > 1:
            return self._as_stored(problem, path.solve(problem), path.settings.provable_tol)
        theta = np.zeros(self.plan.model.size)
        theta[-1] = self.whole.loss.start(self.priors)[0]  # One class needs no solver.
        return Result(theta, 0.0, 0.0, [], Ending.OPTIMAL)

    def null_model(self) -> Array:
        """The best softmax model without weights."""
        return self._with_intercepts(np.log(self.priors))

    def cold_start(self) -> Array:
        return self._with_intercepts(self.whole.loss.start(self.priors))

    def _with_intercepts(self, b: Array) -> Array:
        model = self.plan.model
        theta = np.zeros(model.size)
        if model.intercept and model.classes > 1:
            theta[-model.outputs :] = model.to_outputs(b - model.loss.ignores_shift * b.mean())
        return theta

    def warm_start(self, coef: Array, intercept: Array) -> Array:
        model, centre, fitted = self.plan.model, self.plan.centre, self.plan.fitted
        stacked = np.vstack([coef.T, intercept]).astype(float)
        if not fitted.all():
            stacked = model.to_outputs(self.whole.to_classes(stacked)[:, fitted])
        w, b = stacked[:-1], stacked[-1]
        b = b if centre is None else b + np.einsum("j,jk->k", centre, w)
        return model.join(w, b * model.intercept)

    def _as_stored(self, problem: Problem, result: Result, tol: float) -> Result:
        """Add to the bound what it costs to round the intercepts for X without its centre."""
        if (centre := self.plan.centre) is None:
            return result
        w, b = problem.model.split(result.theta)
        errors = np.spacing(abs(b - np.einsum("j,jk->k", centre, w))) / 2
        # A likelihood's curvature is at most its loss.
        saturates = problem.model.loss.saturates
        cost = (
            result.value * errors.max() ** 2
            if saturates
            else problem.survey.mass * (errors**2).sum() / 2
        )
        result = replace(result, value=result.value + cost, gap=result.gap + cost)
        if result.ending is Ending.OPTIMAL and result.gap > tol * problem.scale(result.value):
            terms = abs(w * centre[:, None])
            heading = problem.model.join(
                terms / np.sqrt(problem.survey.squares + 1)[:, None], terms[0]
            )
            return replace(result, ending=Ending.FAR_FROM_ZERO, heading=heading)
        return result

    def coefficients(self, theta: Array) -> tuple[Array, Array]:
        """The weights (columns x outputs) and intercepts, for the user's X and all the classes."""
        model, centre, fitted = self.plan.model, self.plan.centre, self.plan.fitted
        w, b = model.split(theta)
        b = b.copy() if centre is None else less_products(b, centre, w)
        if fitted.all():
            return w, b
        own = np.vstack([w, b])
        own = model.to_classes(own) if model.classes > 1 else own
        stacked = np.empty((len(own), len(fitted)))
        stacked[:, ~fitted] = np.append(*model.loss.absent_class(own[:-1], own[-1]))[:, None]
        stacked[:, fitted] = own
        stacked = self.whole.to_outputs(stacked)
        return stacked[:-1], stacked[-1].copy()


def _class_weights(class_weight: Any, classes: Array, totals: Array) -> Array:
    """Zero for a class whose rows have no weight."""
    present = totals > 0
    if class_weight is None:
        return 1.0 * present
    if isinstance(class_weight, str):  # "balanced"
        return np.where(present, totals.sum() / (np.count_nonzero(present) * totals), 0)
    weights, unknown = np.ones(len(classes)), []
    places = {label: place for place, label in enumerate(classes)}
    for label, weight in class_weight.items():
        key = label
        if classes.dtype.kind in "mM":  # Equal dates in different units need not hash alike.
            equal = classes[classes == np.array(label, classes.dtype.kind)]
            key = equal[0] if len(equal) else None
        elif isinstance(label, Integral) and label not in places:
            key = str(label)  # scikit-learn lets the key 2 name the class "2".
        if key in places:
            weights[places[key]] = weight
        else:
            unknown.append(label)
    # A fold of a cross-validation may lack a class. Then every class that it has needs a weight.
    if unknown and len(class_weight) - len(unknown) < len(classes):
        raise ValueError(f"class_weight names {unknown}, but the classes are {classes.tolist()}")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError(f"class_weight must be finite and not negative, got {class_weight}")
    return weights * present


def _checked_factors(penalty_factor: Any, model: Model) -> tuple[float, Factors | None]:
    """A typical factor, and the others relative to it unless they are all the same."""
    if penalty_factor is None:
        return 1.0, None
    factors = np.asarray(penalty_factor)
    if frames.what_is_wrong(factors):
        raise ValueError(f"penalty_factor must hold real numbers, got {factors.flat[:1]}")
    if (factors := factors.astype(float)).shape != (model.columns,):
        raise ValueError(
            f"penalty_factor has shape {factors.shape}; expected one number for each of the "
            f"{model.columns} columns of X"
        )
    if not (valid := np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(
            f"penalty_factor must be finite and not negative, got {factors[~valid][0]}"
        )
    if factors.min() == factors.max():
        return float(factors[0]), None
    typical = float(np.median(factors[factors > 0]))
    return typical, Factors(model, factors / typical)


def _check_memory(model: Model, copies: int) -> None:
    need, have = copies * np.dtype(float).itemsize * model.size, memory_limit()
    if need > have:
        raise MemoryError(
            f"a model of {model.columns} features and {model.classes} classes needs about "
            f"{need / 1e9:.0f} GB to fit, and this process may use {have / 1e9:.0f} GB of memory. "
            "Check that y holds classes, not identifiers"
        )
