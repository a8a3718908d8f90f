"""The objective over some rows, and a point at which it has been evaluated."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._data.sums import RowSums, Survey
from .._objective.model import Model
from .._objective.penalties import Penalty
from .._types import Array, FloatType
from . import costs
from .costs import Costs

# An objective below this, per row, is a perfect fit. Gaps are then taken relative to this instead.
PERFECT_FIT = 1e-12
# float32 holds the squares and products of columns whose mean square is within this factor of 1.
SINGLE_RANGE = 1e16
# It keeps enough digits of a column whose variance is at least this share of its mean square.
SINGLE_VARIANCE = 1e-4


@dataclass(frozen=True)
class Iterate:
    theta: Array
    value: float
    gradient: Array  # of the loss and the L2 term
    dtype: FloatType  # that the pass was computed in


@dataclass(frozen=True)
class Problem:
    """The sum of the rows' losses and the penalty. The rows' weights have a mean of about 1."""

    rows: RowSums
    penalty: Penalty
    survey: Survey
    seed: int = 0  # for the rows that preconditioners draw

    @cached_property
    def model(self) -> Model:
        return self.rows.model

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.model, self.survey, self.rows.latency)

    @cached_property
    def means(self) -> Array:
        """Of the columns, as far as an intercept takes them up."""
        return self.survey.sums / self.survey.mass * self.model.intercept

    @cached_property
    def spreads(self) -> Array:
        """Each column's sum of squares about that mean."""
        return np.maximum(self.survey.squares - self.survey.sums * self.means, 0)

    @property
    def factors(self) -> Array:
        """What each column's penalty is multiplied by."""
        factors = self.penalty.factors
        return factors.columns if factors else np.ones(self.model.columns)

    def trust_damping(self, violation: Array, change: float) -> Array:
        """Curvatures to add, so that no weight alone moves a row's output by more than `change`.

        A rare class's curvature grows as the exponential of that move, which Newton's method does
        not foresee. `violation` is (columns x outputs), and the damping fades with it.
        """
        survey = self.survey
        sizes = np.sqrt(self.spreads * survey.rows / survey.mass / np.maximum(survey.stored, 1))
        damping = abs(violation)
        damping *= (sizes / change).astype(damping.dtype)[:, None]
        return damping.ravel(self.model.order)

    @property
    def surely_has_optimum(self) -> bool:
        return self.penalty.confines or not self.model.loss.saturates

    @property
    def suits_float32(self) -> bool:
        """Whether passes in float32 are worth trying. Only float64 passes can end a fit."""
        if not self.costs.single_pays:
            return False
        mean, square = self.survey.sums / self.survey.mass, self.survey.squares / self.survey.mass
        stiffness = self.penalty.stiffness(np.sqrt(square))
        held = (square > 1 / SINGLE_RANGE) & (square - mean**2 >= SINGLE_VARIANCE * square)
        # The digits of a column that the penalty outweighs, such as a dead unit, do not matter.
        if self.penalty.l2 + self.penalty.l1 > 1 / SINGLE_RANGE:
            outweighed = self.survey.squares <= stiffness
            outweighed[self.penalty.free_columns] = False
            held |= outweighed
        conditioned = self.survey.squares <= costs.SINGLE_CONDITION * stiffness
        return bool((((square == 0) | held) & conditioned & (square < SINGLE_RANGE)).all())

    def only_columns(self, columns: Array) -> "Problem":
        rows = self.rows.only_columns(columns)
        penalty = self.penalty.narrowed(rows.model, columns)
        return Problem(rows, penalty, rows.survey(), self.seed)

    def under(self, penalty: Penalty) -> "Problem":
        return self if penalty is self.penalty else replace(self, penalty=penalty)

    def padded(self, by_weight: Array | float) -> Array | float:
        """A number as it is, or an array with a zero added for each intercept."""
        if isinstance(by_weight, np.ndarray):
            return np.append(by_weight, np.zeros(self.model.outputs))
        return by_weight

    def scale(self, value: float) -> float:
        """What a gap at this value of the objective is relative to."""
        return max(value, PERFECT_FIT * self.survey.mass)

    def evaluate(self, theta: Array, dtype: FloatType = np.float64) -> Iterate:
        loss, gradient = self.rows.gradient(theta.astype(dtype, copy=False))
        value = loss + self.penalty.value(self.model.weights(theta))
        return Iterate(
            theta, value, self.add_ridge(gradient.astype(float, copy=False), theta), dtype
        )

    def product(self, point: Array, vector: Array) -> Array:
        """The smooth part's Hessian at a point, times a vector, computed in the point's type."""
        result = self.rows.product(point, vector.astype(point.dtype, copy=False), np.inf)[1]
        return self.add_ridge(result.astype(vector.dtype, copy=False), vector)

    def add_ridge(self, total: Array, vector: Array) -> Array:
        self.penalty.add_ridge(self.model.weights(total), self.model.weights(vector))
        return total

    def violation(self, theta: Array, gradient: Array) -> Array:
        """The objective's shortest subgradient, which is zero at the optimum."""
        model = self.model
        weights = self.penalty.violation(model.weights(theta), model.weights(gradient))
        return np.concatenate([weights, gradient[len(weights) :] * model.intercept])

    def recentre(self, theta: Array) -> Array:
        """Shift all outputs alike, in place, to the least penalty. That changes no loss."""
        if self.model.ignores_shift:
            w, b = self.model.split(theta)
            self.penalty.recentre(w)
            b -= b.sum() / len(b)
        return theta
