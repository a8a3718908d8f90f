"""The loss's Hessian at one point, from all the rows or from a sketch of them."""

from dataclasses import dataclass

import numpy as np

from .._data.sums import GramRequest, Sketch
from .._types import Array
from . import costs
from .problem import Problem


@dataclass(frozen=True)
class Whole:
    """The `Curvature` of all the rows."""

    problem: Problem
    point: Array

    def moments(self) -> Array:
        return self.problem.rows.moments(self.point)

    def grams(self, request: GramRequest) -> Array:
        return self.problem.rows.grams(self.point, request)


def sketch(problem: Problem, point: Array, mass: Array, noise: float, seed: int) -> Sketch | None:
    """One whose step leaves about the share `noise` of the gap.

    For that, each class draws in proportion to a typical row's leverage on it, which follows from
    `mass`, a guess at the class's total curvature.
    """
    mass = np.maximum(mass, costs.LEAST_MASS * mass.mean())
    variances = problem.spreads / problem.survey.mass
    ridge, variances = problem.penalty.stiffness(variances**0.5).mean(), np.sort(variances)
    variances = variances[:: -(len(variances) // costs.LEVERAGE_COLUMNS + 1)]
    leverage = (variances / (ridge + mass[:, None] * variances)).mean(axis=1)
    rates = (problem.model.columns * leverage + costs.INTERCEPT_COLUMNS / mass) / noise
    return problem.rows.sketch(point, rates, costs.MOST_PAIRS, seed)
