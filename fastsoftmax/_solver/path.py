"""Solves under one penalty after another, each starting from what those before it found."""

import numpy as np

from .._types import Array
from . import costs
from .minimise import Ending, Result, Solver
from .newton import Settings
from .problem import Problem
from .reductions import solver_for


class Path:
    """The problems must differ only in the strength of their penalty, which may fall to none."""

    def __init__(self, start: Array, settings: Settings) -> None:
        self.start, self.settings = start, settings
        self.solver: Solver | None = None
        self.optima: list[tuple[float, Array]] = []  # the last two, with the log of their strength

    def solve(self, problem: Problem) -> Result:
        penalty = problem.penalty
        if self.solver is None or not penalty.confines:
            self.solver = solver_for(problem)
        place = float(np.log(penalty.l1 + penalty.l2))
        result = self.solver.solve(penalty, self._guess(place, problem), self.settings)
        smooth = result.ending is Ending.OPTIMAL and np.isfinite(place)
        earlier = [optimum for optimum in self.optima[-1:] if optimum[0] != place]
        self.start, self.optima = result.theta, [*earlier, (place, result.theta)] * int(smooth)
        return result

    def _guess(self, place: float, problem: Problem) -> Array:
        """Extend the line through the last two optima."""
        if len(self.optima) < 2:
            return self.start
        (before, previous), (last, theta), model = *self.optima, problem.model
        if not 0 < (share := (place - last) / (last - before)) < costs.LONGEST_GUESS:
            return theta
        change, kinked = theta - previous, not problem.penalty.smooth
        if kinked and model.ignores_shift:
            _align(model.split(change)[0], model.split(theta)[0])
        guess = theta + share * change
        if kinked:
            w = model.weights(guess)
            w[w * model.weights(theta) <= 0] = 0
        return guess


def _align(change: Array, w: Array) -> None:
    """Under L1 a column's weights may all jump together from one optimum to the next.

    That changes no output, so take it out of the change: the weights that are zero show it.
    """
    zeros = w.shape[1] - np.count_nonzero(w, axis=1)
    busy = np.flatnonzero((zeros > 0) & (2 * zeros <= w.shape[1] + 2))
    change[busy] -= (change[busy] * (w[busy] == 0)).sum(axis=1, keepdims=True) / zeros[busy, None]
