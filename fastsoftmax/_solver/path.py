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
        self.optima: list[tuple[float, Array]] = []  # the latest, with the log of their strength

    def solve(self, problem: Problem) -> Result:
        penalty = problem.penalty
        if self.solver is None or not penalty.confines:
            self.solver = solver_for(problem)
        place = float(np.log(penalty.l1 + penalty.l2))
        result = self.solver.solve(penalty, self._guess(place, problem), self.settings)
        smooth = result.ending is Ending.OPTIMAL and np.isfinite(place)
        earlier = [optimum for optimum in self.optima[-2:] if optimum[0] != place]
        self.start, self.optima = result.theta, [*earlier, (place, result.theta)] * int(smooth)
        return result

    def _guess(self, place: float, problem: Problem) -> Array:
        """Extend the curve through the latest optima, by Newton's divided differences."""
        if len(self.optima) < 2:
            return self.start
        (before, previous), (last, theta) = self.optima[-2:]
        if not 0 < (place - last) / (last - before) < costs.LONGEST_GUESS:
            return theta
        slope = (theta - previous) / (last - before)
        if (
            len(self.optima) > 2
            and (last - before) / (before - self.optima[0][0]) > 0
            and abs(place - last) < costs.CURVED_GUESS
        ):
            first, oldest = self.optima[0]
            bend = (slope - (previous - oldest) / (before - first)) / (last - first)
            slope += (place - before) * (bend if problem.penalty.smooth else bend * (oldest != 0))
        guess = theta + (place - last) * slope
        if not problem.penalty.smooth:
            w = problem.model.weights(guess)
            w[w * problem.model.weights(theta) <= 0] = 0
        return guess
