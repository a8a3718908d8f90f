"""Easier problems that have the same optimum, or nearly: each hands over to the next, inner one."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from .._data.sums import RowSpace
from .._objective.penalties import Penalty
from .._types import Array
from . import costs
from .far_rows import FarRowsPulledIn
from .minimise import Ending, Minimiser, Result, Solver, carried_on
from .newton import Newton, Settings
from .problem import Problem
from .working_columns import OnWorkingColumns, on_columns

# The row space comes from X X', whose rounding must be nothing beside the L2 penalty. With this
# ratio between them, it changes the objective by about 1e-9 of itself.
LARGEST_GRAM_TO_RIDGE = 1e7


def solver_for(problem: Problem) -> Solver:
    """One for these rows, and for this penalty at any strength."""
    return FreeColumnsFirst(problem) if len(problem.penalty.free_columns) else _for_used(problem)


def _for_used(problem: Problem) -> Solver:
    survey = problem.survey
    used = np.flatnonzero((survey.squares != 0) | (survey.sums != 0))
    if survey.sparse and 0 < len(used) < costs.MOSTLY_USED * problem.model.columns:
        return OnUsedColumns(problem, used)
    return FarRowsPulledIn.around(_for_near_rows, problem)


def _for_near_rows(problem: Problem) -> Solver:
    return InRowSpace(problem) if problem.penalty.smooth else OnWorkingColumns(problem)


def free_columns_alone(problem: Problem, settings: Settings) -> Result:
    free, cold = problem.penalty.free_columns, np.zeros(problem.model.size)
    solver = solver_for(problem.only_columns(free).under(Penalty()))
    return on_columns(solver, problem, free, Penalty(), cold, replace(settings, report=None))


class FreeColumnsFirst:
    """A fit to the free columns alone tells whether there is an optimum, and is a good start."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.inner = problem, _for_used(problem)
        self.alone: Result | None = None

    def solve(self, penalty: Penalty, theta: Array, settings: Settings) -> Result:
        model = self.problem.model
        self.alone = self.alone or free_columns_alone(self.problem, settings)
        theta = theta if model.weights(theta).any() else self.alone.theta
        if self.alone.ending not in (Ending.SEPARATED, Ending.UNDECIDED):
            return self.inner.solve(penalty, theta, settings)
        newton = Newton(self.problem.under(penalty), theta, settings)
        newton.approach(settings.provable_tol, settings.max_iter)
        now = newton.now
        return replace(
            self.alone, theta=now.theta, value=now.value, gap=now.value, curve=newton.curve
        )


class OnUsedColumns:
    """Leave out the empty columns of a sparse X, such as hashing makes."""

    def __init__(self, problem: Problem, used: Array) -> None:
        self.problem, self.used, self.inner = problem, used, _for_used(problem.only_columns(used))

    def solve(self, penalty: Penalty, theta: Array, settings: Settings) -> Result:
        return on_columns(self.inner, self.problem, self.used, penalty, theta, settings)


class InRowSpace:
    """Under L2, W is a combination of the rows, and rotating it changes no penalty.

    So wide rows can do with fewer columns, and nearly dependent columns can be turned apart.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.plain = problem, Minimiser(problem)
        self.turned = np.arange(0)  # the columns that `_reflected` is for
        self._reflected: tuple[RowSpace, Solver] | None = None

    def _with_solver(self, space: RowSpace | None) -> tuple[RowSpace, Solver] | None:
        if space is None:
            return None
        return space, Minimiser(replace(self.problem, rows=space.rows, survey=space.rows.survey()))

    @cached_property
    def _by_gram(self) -> tuple[RowSpace, Solver] | None:
        pays = self.problem.costs.row_space_pays
        return self._with_solver(self.problem.rows.row_space(None) if pays else None)

    def _reduction(self, penalty: Penalty) -> tuple[RowSpace, Solver] | None:
        problem, survey, d = self.problem, self.problem.survey, self.problem.model.columns
        if penalty.factors:
            return None
        if survey.squares.sum() / survey.mass < LARGEST_GRAM_TO_RIDGE * penalty.l2:
            return self._by_gram
        if not problem.costs.can_afford_reflections:
            return None
        share = costs.PROBE_ROWS_PER_COLUMN * d / survey.rows
        wide = survey.rows <= d
        turned = np.arange(d) if wide else problem.rows.dependent_columns(share, penalty.l2)
        if not np.array_equal(turned, self.turned):
            space = problem.rows.row_space(turned) if len(turned) else None
            self.turned, self._reflected = turned, self._with_solver(space)
        return self._reflected

    def solve(self, penalty: Penalty, theta: Array, settings: Settings) -> Result:
        if not (reduction := self._reduction(penalty)):
            return self.plain.solve(penalty, theta, settings)
        (space, inner), problem = reduction, self.problem.under(penalty)
        result = inner.solve(penalty, space.reduce(theta), replace(settings, centre=None))
        real = problem.evaluate(space.expand(result.theta))
        gap = result.gap + abs(real.value - result.value)
        heading = None if result.heading is None else space.expand(result.heading)
        result = replace(result, theta=real.theta, value=real.value, gap=gap, heading=heading)
        allowed = settings.provable_tol * problem.scale(real.value - gap)
        if result.ending is not Ending.OPTIMAL or gap <= allowed:
            return result
        return carried_on(self.plain, penalty, result, settings)
