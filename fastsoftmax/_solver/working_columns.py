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
    def __init__(self, problem: Problem) -> None:
        self.problem, self.whole = problem, Minimiser(problem)
        # For each column, the largest of its gradients at the latest result, over its factor.
        self.pulls: Array | None = None
        self.inner, self.working = self.whole, np.zeros(problem.model.columns, bool)
        self.l1 = 0.0  # of that result

    def _measure(self, penalty: Penalty, theta: Array, centre: Array | None) -> Array:
        g_w, g_b = self.problem.model.split(self.problem.rows.gradient(theta)[1])
        pulls = np.maximum(g_w.max(axis=1), -g_w.min(axis=1))
        if centre is not None:  # The conditions must hold for X as the user has it too.
            pulls += abs(centre) * abs(g_b).max()
        return self._per_factor(penalty, pulls)

    @staticmethod
    def _per_factor(penalty: Penalty, values: Array) -> Array:
        return values / penalty.factors.columns if penalty.factors else values

    def _likely(self, kept: Array, pulls: Array, least: float) -> Array:
        """The kept columns and those that pull hardest, which may at most double the number."""
        others = np.flatnonzero(~kept & ~(pulls < least))
        room = max(int(kept.sum()), costs.FIRST_WORKING_COLUMNS)
        if len(others) > room:
            others = others[np.argpartition(pulls[others], -room)[-room:]]
        kept = kept.copy()
        kept[others] = True
        return kept

    def solve(self, penalty: Penalty, theta: Array, settings: Settings) -> Result:
        problem, model = self.problem.under(penalty), self.problem.model
        if not problem.costs.copy_pays(costs.FIRST_WORKING_COLUMNS):
            return self.whole.solve(penalty, theta, settings)
        if self.pulls is None:
            self.pulls, self.l1 = self._measure(penalty, theta, settings.centre), penalty.l1
        kept = model.split(theta)[0].any(axis=1) | (self.pulls == self.pulls.max())
        kept[penalty.free_columns] = True
        # The strong rule supposes that no pull grows faster than the penalty falls.
        least = max(penalty.l1 - max(self.l1 - penalty.l1, 0), costs.LEAST_PULL * penalty.l1)
        working, self.l1 = self._likely(kept, self.pulls, least), penalty.l1
        result = Result(theta, np.inf, np.inf, [], Ending.OUT_OF_STEPS)
        # While likely columns are left out, a solve need only show which others will be wanted.
        rough = not (self.pulls[~working] < penalty.l1).all()
        while problem.costs.copy_pays(int(working.sum())):
            if not np.array_equal(working, self.working):
                narrow = problem.only_columns(np.flatnonzero(working))
                self.inner, self.working = Minimiser(narrow, self.inner.experience), working
            columns, curve = np.flatnonzero(working), result.curve
            own = replace(settings, max_iter=settings.max_iter - len(curve), rough=rough)
            result = on_columns(self.inner, problem, columns, penalty, result.theta, own)
            result = replace(result, curve=curve + result.curve)
            self.pulls = self._measure(penalty, result.theta, settings.centre)
            # At the optimum on these columns, no gradient is further than this from where it is.
            drift = np.sqrt(2 * model.loss.most_curvature * problem.survey.squares * result.gap)
            doubtful = ~working & ~(self.pulls + self._per_factor(penalty, drift) <= penalty.l1)
            if not (rough or doubtful.any()):
                return result
            if len(result.curve) >= settings.max_iter:
                heading = model.by_column(self.pulls > penalty.l1, 0.0)
                return replace(
                    result, gap=result.value, ending=Ending.OUT_OF_STEPS, heading=heading
                )
            if rough:
                working = model.split(result.theta)[0].any(axis=1) | (
                    working & ~(self.pulls < least)
                )
            else:
                working = working | (doubtful & (self.pulls <= penalty.l1))
            working = self._likely(working, self.pulls, costs.LEAST_PULL * penalty.l1)
            rough = rough and not (self.pulls[~working] < penalty.l1).all()
        self.pulls = None
        return carried_on(self.whole, penalty, result, settings)
