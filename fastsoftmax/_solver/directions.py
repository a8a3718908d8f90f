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
        self.gain = 0.0  # of the latest direction

    def _precondition(self, residual: Array) -> Array:
        # The optimum sums to zero over the classes, so only such steps are worth taking.
        return self.ladder.problem.recentre(self.inverse(residual))

    def _damping(self, now: Iterate) -> Array | None:
        """A ridge for each class that keeps its step from outgrowing its weights.

        With many classes, some would otherwise overshoot, and shorten the step for all.
        """
        problem = self.ladder.problem
        far = self.gain > costs.DAMPED_GAIN * now.value and not self.ladder.current.complete
        if not far or problem.model.outputs < costs.SEVERAL_OUTPUTS or problem.penalty.factors:
            return None
        (w, _), (g_w, g_b) = problem.model.split(now.theta), problem.model.split(now.gradient)
        g_w = g_w - self.ladder.current.means * g_b
        ratios = np.sqrt(np.einsum("jk,jk->k", g_w, g_w) / np.einsum("jk,jk->k", w, w))
        damping = np.nan_to_num(ratios - problem.penalty.l2, posinf=0)
        return damping.clip(0).astype(np.float32) if damping.max() > 0 else None

    def size(self, at: Iterate) -> float:
        gradient = at.gradient.astype(self.dtype, copy=False)
        return abs(dot(gradient, self._precondition(gradient)))

    def find(self, now: Iterate, point: Array, forcing: float, slack: Array | None) -> Direction:
        problem, ladder = self.ladder.problem, self.ladder
        narrow = ladder.sketch or problem.model.size > costs.MANY_PARAMETERS
        dtype = point.dtype.type if narrow else np.float64
        new = self.factored is not ladder.current
        damping = self._damping(now) if new and point.dtype == np.float32 else None
        if new or dtype is not self.dtype:
            self.factored, self.dtype = ladder.current, dtype
            ridge = problem.penalty.ridge if damping is None else problem.penalty.l2 + damping
            self.inverse = ladder.current.solver(dtype, ridge, None)

        def product(vector: Array) -> Array:
            result = ladder.product(point, vector)
            if damping is not None:
                problem.model.split(result)[0][:] += damping * problem.model.split(vector)[0]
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
