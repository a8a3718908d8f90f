"""What the two methods for an L1 penalty share.

On a face, each free weight keeps its sign and the others stay zero, so the penalty is linear.
"""

import numpy as np

from .._algebra import dot
from .._types import Array
from .conjugate_gradients import LinearMap
from .preconditioners.base import positive
from .preconditioners.exact import Exact
from .preconditioners.ladder import Ladder
from .problem import Iterate, Problem

FAINT_RIDGE = 0.01  # of a weight's curvature, below which the L2 term cannot steady a face


class FaceMethod:
    def __init__(self, ladder: Ladder) -> None:
        self.model, self.ladder = ladder.problem.model, ladder

    @property
    def problem(self) -> Problem:
        return self.ladder.problem

    def curvatures(self) -> Array:
        ridge = self.problem.padded(self.problem.penalty.ridge)
        return positive(self.ladder.current.diagonal.astype(float) + ridge)

    def centred(self, gradient: Array) -> Array:
        """`Model.centred`, with the intercepts' own gradient."""
        weights = self.model.centred(gradient, self.ladder.current.means)
        return self.model.join(weights, self.model.split(gradient)[1])

    def size(self, at: Iterate) -> float:
        violation = self.problem.violation(at.theta, self.centred(at.gradient))
        return dot(violation, violation / self.curvatures())

    def signs(self, theta: Array) -> Array:
        """A parameter without a penalty has no sign to keep."""
        signs = np.sign(theta)
        w, b = self.model.split(signs)
        w[self.problem.penalty.free_columns] = b[:] = 0
        return signs

    def in_play(self, signs: Array) -> Array:
        """The parameters that have a sign, or need none."""
        playing = signs != 0
        w, b = self.model.split(playing)
        w[self.problem.penalty.free_columns], b[:] = True, self.model.intercept
        return playing

    def pin(self, free: Array, theta: Array) -> None:
        """Moving all of a column's weights together changes no loss, so hold the least still."""
        model = self.model
        mask, weights = model.split(free)[0], model.split(theta)[0]
        if model.ignores_shift and len(whole := np.flatnonzero(mask.all(axis=1))):
            largest = model.split(self.curvatures())[0][whole].max(axis=1)
            ridges = self.problem.penalty.l2 * self.problem.factors[whole]
            whole = whole[FAINT_RIDGE * largest > ridges]
            mask[whole, abs(weights[whole]).argmin(axis=1)] = False

    def inverse_on(self, free: Array, ridge: Array | float) -> LinearMap:
        """The preconditioner on a face."""
        model, solve = self.model, self.ladder.current.solver(np.float64, ridge, free)
        if not model.ignores_shift:
            return solve

        # Moving a column's free weights together is like moving the others back. If those are few,
        # that has far less curvature than a preconditioner that treats each output alone supposes.
        current, mask = self.ladder.current, model.split(free)[0]
        busy = np.flatnonzero(
            2 * mask.sum(axis=1) > model.outputs * (1 + isinstance(current, Exact))
        )
        moved = mask[busy]
        ridges = model.split(np.append(np.broadcast_to(ridge, mask.size), mask[0]))[0][busy]
        curvature = np.where(moved, ridges, model.split(current.diagonal)[0][busy]).sum(axis=1)
        inverse_curvature, means = 1 / positive(curvature), ~moved * current.means[busy]

        def inverse(residual: Array) -> Array:
            step = solve(residual)
            (r_w, r_b), (w, b) = model.split(residual), model.split(step)
            if len(busy):
                shifts = (moved * r_w[busy] + means * r_b).sum(axis=1) * inverse_curvature
                w[busy] += moved * shifts[:, None]
                b += np.einsum("j,jk->k", shifts, means)
            b -= b.sum() / len(b)
            return step

        return inverse
