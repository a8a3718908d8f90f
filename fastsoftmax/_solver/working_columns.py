"""Under L1, most columns may end with no weight. So solve on the likely ones, and check all."""

from dataclasses import replace

import numpy as np

from .._objective.penalties import Penalty
from .._types import Array
from . import costs
from .minimise import Ending, Minimiser, Result, Solver, carried_on
from .newton import Settings
from .problem import Problem


def on_columns(
    inner: Solver,
    problem: Problem,
    columns: Array,
    penalty: Penalty,
    theta: Array,
    settings: Settings,
) -> Result:
    """The result of a solver that has only these columns, with zeros for the others."""
    model = problem.model
    centre = None if settings.centre is None else settings.centre[columns]
    penalty = penalty.narrowed(replace(model, columns=len(columns)), columns)
    result = inner.solve(penalty, model.narrowed(theta, columns), replace(settings, centre=centre))
    heading = None if result.heading is None else model.widened(result.heading, columns)
    return replace(result, theta=model.widened(result.theta, columns), heading=heading)


class OnWorkingColumns:
    """A column's *pull* is the largest of its gradients, over its factor.

    Its weights stay zero while that is within the L1 penalty. Sets of columns are masks.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.whole = self.inner = Minimiser(problem)
        self.working = np.ones(problem.model.columns, bool)  # those that `inner` has
        self.pulls: Array | None = None  # at the latest result
        self.factors = problem.factors

    def _pulls(self, theta: Array, centre: Array | None) -> Array:
        g_w, g_b = self.problem.model.split(self.problem.rows.gradient(theta)[1])
        pulls = np.maximum(g_w.max(axis=1), -g_w.min(axis=1))
        if centre is not None:  # The conditions must hold for X as the user has it too.
            pulls += abs(centre) * abs(g_b).max()
        return pulls / self.factors

    def _in_use(self, theta: Array) -> Array:
        return self.problem.model.split(theta)[0].any(axis=1) | (self.factors == 0)

    def _solve_on(
        self, working: Array, penalty: Penalty, last: Result, settings: Settings
    ) -> Result:
        columns = np.flatnonzero(working)
        if not np.array_equal(working, self.working):
            narrow = self.problem.only_columns(columns)
            self.inner, self.working = Minimiser(narrow, self.inner.experience), working
        settings = replace(settings, max_iter=settings.max_iter - len(last.curve))
        result = on_columns(self.inner, self.problem, columns, penalty, last.theta, settings)
        return replace(result, curve=last.curve + result.curve)

    def _drift(self, gap: float) -> Array:
        """How far any pull can be from what it is at an optimum that lies `gap` below."""
        bound = 2 * self.problem.model.loss.most_curvature * gap
        return np.sqrt(bound * self.problem.survey.squares) / self.factors

    def solve(self, penalty: Penalty, theta: Array, settings: Settings) -> Result:
        l1, pays, working = penalty.l1, self.problem.costs.copy_pays, self._in_use(theta)
        pulls, self.pulls = self.pulls, None
        result, rough = Result(theta, np.inf, np.inf, [], Ending.OUT_OF_STEPS), True
        while pays(working):
            pulls = self._pulls(theta, settings.centre) if pulls is None else pulls
            if not pays(working := _with_likely(working, pulls, l1)):
                break
            # While columns that pull too hard are left out, a solve need only show which to add.
            rough = rough and not (pulls[~working] <= l1).all()
            result = self._solve_on(working, penalty, result, replace(settings, rough=rough))
            pulls = self._pulls(result.theta, settings.centre)
            doubtful = ~working & ~(pulls + self._drift(result.gap) <= l1)
            if not (rough or doubtful.any()):
                self.pulls = pulls
                return result
            if len(result.curve) >= settings.max_iter:
                heading = self.problem.model.by_column(pulls > l1, 0.0)
                ending = Ending.OUT_OF_STEPS
                return replace(result, gap=result.value, ending=ending, heading=heading)
            working = self._in_use(result.theta) if rough else working | (doubtful & (pulls <= l1))
        return carried_on(self.whole, penalty, result, settings)


def _with_likely(kept: Array, pulls: Array, l1: float) -> Array:
    """The kept columns and those that pull hardest, which may at most double their number."""
    others = np.flatnonzero(~kept & ~(pulls < min(costs.LEAST_PULL * l1, np.nanmax(pulls))))
    room = max(int(kept.sum()), costs.FIRST_WORKING_COLUMNS)
    if len(others) > room:
        others = others[np.argpartition(pulls[others], -room)[-room:]]
    kept = kept.copy()
    kept[others] = True
    return kept
