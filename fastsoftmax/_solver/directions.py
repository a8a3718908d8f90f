"""Approximate minimisers of the quadratic model, and the one for a smooth penalty."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from .._algebra import dot
from .._types import Array, FloatType
from . import costs
from .conjugate_gradients import LinearMap, conjugate_gradients
from .preconditioners.base import Preconditioner
from .preconditioners.ladder import Ladder
from .problem import Iterate
from .refinement import solve_to_rounding


@dataclass(frozen=True)
class Direction:
    step: Array
    gain: float  # what the model expects the objective to fall by
    solved: bool  # to the accuracy that was asked
    size: float | None = None  # the method's `size` at the start, if that came at no cost


class Method(Protocol):
    """A way to find directions for the ladder's problem, with its current preconditioner."""

    def __init__(self, ladder: Ladder) -> None: ...

    def find(self, now: Iterate, point: Array, forcing: float, slack: Array | None) -> Direction:
        """Shrink the model's gradient by the factor `forcing`, or to within `slack`.

        `point` is the iterate's theta in the type that Hessian products are to use.
        """

    def size(self, at: Iterate) -> float:
        """The squared length of the objective's subgradient, in units of curvature."""


class Smooth:
    """Newton's direction, by preconditioned conjugate gradients."""

    def __init__(self, ladder: Ladder) -> None:
        self.ladder = ladder
        self.dtype: FloatType = np.float64  # of the vectors
        self.factored: Preconditioner | None = None
        self.inverse: LinearMap
        # Of the latest direction. With several classes, even the first step tends to overshoot.
        cold = not ladder.builds and ladder.problem.model.outputs >= costs.SEVERAL_OUTPUTS
        self.gain = np.inf if cold else 0.0

    def _precondition(self, residual: Array) -> Array:
        # The optimum sums to zero over the classes, so only such steps are worth taking.
        return self.ladder.problem.recentre(self.inverse(residual))

    def _damping(self, now: Iterate) -> Array | None:
        """Far from the optimum, the `trust_damping` of all the weights that a row meets."""
        problem, current = self.ladder.problem, self.ladder.current
        if current.complete or problem.model.outputs == 1 or not problem.model.loss.saturates:
            return None
        if self.gain <= costs.DAMPED_GAIN * now.value:
            return None
        centred = problem.model.centred(now.gradient, current.means, self.dtype)
        width = max(problem.survey.entries / problem.survey.rows, 1)
        return problem.trust_damping(centred, costs.TRUSTED_CHANGE / width**0.5)

    def size(self, at: Iterate) -> float:
        gradient = at.gradient.astype(self.dtype, copy=False)
        return abs(dot(gradient, self._precondition(gradient)))

    def find(self, now: Iterate, point: Array, forcing: float, slack: Array | None) -> Direction:
        problem, ladder = self.ladder.problem, self.ladder
        narrow = ladder.sketch or problem.model.size > costs.MANY_PARAMETERS
        dtype = point.dtype.type if narrow else np.float64
        new = self.factored is not ladder.current
        damping = None
        if new or dtype is not self.dtype:
            self.factored, self.dtype = ladder.current, dtype
            damping = self._damping(now) if point.dtype == np.float32 else None
            ridge = problem.penalty.ridge if damping is None else problem.penalty.ridge + damping
            self.inverse = ladder.current.solver(dtype, ridge, None)

        def product(vector: Array) -> Array:
            result = ladder.product(point, vector)
            if damping is not None:
                problem.model.weights(result)[:] += damping * problem.model.weights(vector)
            return result

        residual = np.negative(now.gradient, dtype=dtype)
        if slack is not None and point.dtype == np.float64:
            step, products, solved, _, size = solve_to_rounding(
                problem, ladder, point, self._precondition, residual, forcing, slack
            )
        elif ladder.fresh and (ladder.current.exact or (ladder.current.complete and new)):
            step, products, solved = self._precondition(residual), 1, True
            size = dot(residual, step)
        else:
            step, products, solved, _, size = conjugate_gradients(
                product, self._precondition, residual, forcing, ladder.patience()
            )
        ladder.charge(products)
        step = step.astype(float, copy=False)
        self.gain = abs(dot(now.gradient, step)) / 2
        return Direction(step, self.gain, solved, abs(size))
