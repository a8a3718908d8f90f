"""Rows with a cell far beyond the rest of its column, such as a sentinel.

If such a row ends on its right side, it only says on which side of a plane the weights lie. So it
can be scaled down, and float64 can then keep the weights clear of that plane. Whether it did end
there, and so whether the result holds for the real rows, is checked afterwards.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._objective.penalties import Penalty
from .._types import Array
from .certificate import INTERCEPT_ERROR, beyond, rounding_slack
from .minimise import Ending, Result, Solver, carried_on
from .newton import Settings
from .problem import Problem
from .proof import is_tolerated
from .scales import typical_sizes
from .separation import is_ray, typical_inputs

# A cell this many times its column's typical size is far. Rounding a weight then changes its row's
# outputs in the fourth digit, which is about as much as Newton's method can bear. A loss with a
# shorter reach can bear less, in proportion.
FAR = 1e12
# Far rows are pulled in to this. Keeping clear of such a row then costs some 1e-9 of the objective.
PULLED = 1e10
# Keeping clear of a pulled row changes its outputs by some 30. A row at this share of the limit
# feels that in the fourth digit of its probabilities.
FELT = 1e-5
AT_LIMIT = 0.99  # of its limit, beyond which a row counts as pulled in, whatever the rounding
# Scaled back, a pulled row's part of the dual point is all but zero. That adds its loss to the gap,
# and leaves at most twice its loss as a residual of the intercepts.
COST_PER_LOSS = 1 + 2 * INTERCEPT_ERROR


def _far_columns(problem: Problem) -> tuple[Array, Array] | None:
    """The columns with far cells, and the limits that those are pulled in to."""
    survey, reach = problem.survey, problem.model.loss.reach
    norms = np.sqrt(survey.squares / survey.lightest)  # No cell that has weight is larger.
    smallest = np.where(survey.smallest < np.inf, survey.smallest, 0)
    if not len(suspects := np.flatnonzero(norms > reach * PULLED * smallest)):
        return None
    typical = reach * typical_sizes(problem, suspects)
    far = norms[suspects] > FAR * typical
    return (suspects[far], PULLED * typical[far]) if far.any() else None


class FarRowsPulledIn:
    @classmethod
    def around(cls, inner: Callable[[Problem], Solver], problem: Problem) -> Solver:
        """The inner solver itself, unless there are far rows."""
        found = _far_columns(problem) if problem.model.loss.saturates else None
        return cls(inner, problem, *found) if found else inner(problem)

    def __init__(
        self, inner: Callable[[Problem], Solver], problem: Problem, columns: Array, limits: Array
    ) -> None:
        self.problem, self.columns, self.limits = problem, columns, limits
        rows = problem.rows.pulled_in(columns, limits)
        self.near = replace(problem, rows=rows, survey=rows.survey())
        self.on_near_rows, self.on_real_rows = inner(self.near), inner(problem)

    def _moves_other_rows(self, theta: Array, far_loss: float) -> bool:
        """Whether a row that is not pulled in or certain, lies far enough out to feel that."""
        loss = self.near.rows.loss_beyond(theta, self.columns, FELT * self.limits) - far_loss
        return loss > FELT * self.near.survey.lightest

    def solve(self, penalty: Penalty, theta: Array, settings: Settings) -> Result:
        problem, near = self.problem.under(penalty), self.near.under(penalty)
        result = self.on_near_rows.solve(penalty, theta, settings)
        real, pulled = problem.evaluate(result.theta), near.evaluate(result.theta)
        allowed = settings.provable_tol * problem.scale(pulled.value)
        far_loss = near.rows.loss_beyond(result.theta, self.columns, AT_LIMIT * self.limits)
        reached = pulled.value - result.gap
        lowest = max(reached - COST_PER_LOSS * far_loss, 0)  # of the real objective
        result = replace(result, value=real.value, gap=max(real.value - lowest, result.gap))
        if result.ending is Ending.SEPARATED:
            assert result.heading is not None
            no_worse = real.value <= pulled.value + allowed
            holds = no_worse and is_ray(problem, real, result.heading, typical_inputs(problem))
            return result if holds else self.on_real_rows.solve(penalty, theta, settings)

        # Under L1, the optimality conditions must hold without the pulled rows' gradient too.
        change = beyond(real.gradient - pulled.gradient, rounding_slack(near, result.theta))
        holds = result.gap <= allowed and is_tolerated(abs(change), problem, settings)
        if holds and not (change.any() and self._moves_other_rows(result.theta, far_loss)):
            return result
        again = carried_on(self.on_real_rows, penalty, result, settings)
        # Far rows that hold two classes together hide those classes' common weight in the rounding.
        # The pulled rows do not, so a higher value than theirs is believed only of two classes.
        believed = problem.model.outputs == 1 or again.value <= reached + allowed
        if again.ending is Ending.SEPARATED or (again.ending is Ending.OPTIMAL and believed):
            return again
        best = again if again.value < real.value else result
        out_of_steps = Ending.OUT_OF_STEPS in (result.ending, again.ending)
        blamed = np.zeros(problem.model.columns)
        blamed[self.columns] = 1
        return replace(
            best,
            gap=max(best.value - lowest, 0),
            ending=Ending.OUT_OF_STEPS if out_of_steps else Ending.FAR_CELLS,
            heading=problem.model.by_column(blamed, 0),
        )
