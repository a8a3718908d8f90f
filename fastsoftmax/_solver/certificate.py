"""A proof of how near a point is to the optimum: the gap to a point of the dual problem.

The dual point is each row's gradient in its outputs, linearised along a step. docs/solver.md
derives the terms. No constant that was tuned for speed enters the bound.
"""

from dataclasses import dataclass

import numpy as np

from .._algebra import dot
from .._types import Array
from .conjugate_gradients import LinearMap, conjugate_gradients
from .preconditioners.base import positive
from .problem import Iterate, Problem

EPSILON = float(np.finfo(float).eps)
# A sum over n rows is off by at most this many, plus the root of n, units in the last place of the
# sum of its terms' magnitudes.
SUM_ROUNDING = 16
# A dual point is moved twice, and each move is clipped and then centred again, which can double it.
MOVES = 4
# The intercepts have no penalty, so their residual is solved away. What little remains is charged
# as if each intercept were wrong by this much, which is a factor of 1e43 in the odds.
INTERCEPT_ERROR = 100
INTERCEPT_SHARE = 0.1  # of the allowed gap that this charge may take before it is solved away
MOST_INTERCEPT_PRODUCTS = 50  # Classes that hardly mix could need more, and then the proof waits.


@dataclass(frozen=True)
class Certificate:
    value: float  # of the objective where it was issued
    gap: float  # The optimum is at most this far below.

    def gap_at(self, value: float) -> float:
        """The bound for a later point. No objective is negative, which is a bound as well."""
        return min(self.gap + max(value - self.value, 0), value)


NO_CERTIFICATE = Certificate(np.inf, np.inf)


def rounding_slack(problem: Problem, theta: Array) -> Array:
    """How much of each entry of the gradient may be rounding, or a change in X's last digits."""
    units = SUM_ROUNDING + problem.survey.rows**0.5
    slack = units * EPSILON * problem.rows.gradient_terms(theta)
    if not problem.penalty.confines or len(problem.penalty.free_columns):
        # Nothing else can absorb the rounding of a label that is fitted exactly. By Cauchy and
        # Schwarz, a change in the last digit of every label is within this.
        squares = problem.model.by_column(problem.survey.squares, problem.survey.mass)
        slack += EPSILON * np.sqrt(squares * problem.survey.mass)
    if not problem.model.intercept:
        slack[-problem.model.outputs :] = np.inf
    return slack


def beyond(violation: Array, slack: Array | None) -> Array:
    return violation if slack is None else violation - violation.clip(-slack, slack)


def certify(
    problem: Problem,
    at: Iterate,
    step: Array | None,
    point: Array,
    mass: Array,
    slack: Array | None,
    allowed: float,
    free_move: LinearMap | None = None,
) -> Certificate:
    """Bound the gap at a float64 iterate, with the dual point linearised along `step`.

    `point` is its theta in the type for the intercepts' products, and `mass` is a guess at their
    curvatures. Those two and the `allowed` gap affect how tight the bound is, but not its truth.
    Nor does `free_move`, which finds the step that cancels the residual of any free columns.
    """
    model, penalty, m = problem.model, problem.penalty, problem.model.outputs
    limit, anchor, residual, length = model.loss.reach / MOVES, at.theta, at.gradient, 0.0
    if step is not None:
        square, change = problem.rows.product(at.theta, step, limit)
        anchor, residual = at.theta + step, problem.add_ridge(residual + change, step)
        length += abs(square) ** 0.5
    floor = INTERCEPT_SHARE * allowed / (INTERCEPT_ERROR * m)
    left = beyond(residual[-m:], None if slack is None else slack[-m:])
    if free_move:
        square, change = problem.rows.product(at.theta, free_move(residual), limit)
        residual, length = residual + change, length + abs(square) ** 0.5
    elif model.intercept and abs(left).sum() > m * floor:
        square, change = _move_intercepts(problem, point, residual[-m:], positive(mass), floor)
        residual, length = residual + change, length + abs(square) ** 0.5
    violation = beyond(problem.violation(anchor, residual), slack)
    w, z, v = (model.weights(vector) for vector in (at.theta, anchor, violation))
    if model.split(violation)[0][penalty.free_columns].any():
        return Certificate(at.value, np.inf)
    gap = length**2 + penalty.gap(z, v, at.value) + INTERCEPT_ERROR * abs(violation[-m:]).sum()
    if step is not None:
        gap += abs(penalty.divergence(w, z, model.weights(residual))) + abs(dot(v, w - z))
    gap += SUM_ROUNDING * EPSILON * at.value
    return Certificate(at.value, float(gap) if gap >= 0 else np.inf)


def _move_intercepts(
    problem: Problem, point: Array, residual: Array, mass: Array, floor: float
) -> tuple[float, Array]:
    """v' H v and H v for the move v of the intercepts alone that cancels their residual."""
    model, limit = problem.model, problem.model.loss.reach / MOVES
    move = np.zeros(model.size, point.dtype)
    if model.outputs > 1:
        move[-model.outputs :] = _solve_intercepts(problem, point, residual, mass, floor)
        return problem.rows.product(point, move, limit)
    # With one intercept, one pass shows what any move does.
    move[-1] = limit
    square, change = problem.rows.product(point, move, limit)
    share = np.clip(-residual[0] / float(change[-1]), -1, 1) if change[-1] else 0
    return square * share**2, share * change.astype(float)


def _solve_intercepts(
    problem: Problem, point: Array, residual: Array, mass: Array, floor: float
) -> Array:
    """The move of the intercepts alone that cancels their residual."""
    shifts = problem.model.ignores_shift

    def balanced(r: Array) -> Array:
        """No move can cancel the sum, which is rounding. It is taken from the heaviest classes."""
        return r - mass * (r.sum() / mass.sum()) if shifts else r

    def product(move: Array) -> Array:
        return balanced(
            problem.rows.intercept_product(point, move.astype(point.dtype)).astype(float)
        )

    return conjugate_gradients(
        product, lambda r: r / mass, balanced(-residual), 0, MOST_INTERCEPT_PRODUCTS, floor
    ).x
