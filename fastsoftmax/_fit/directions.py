"""Approximate minimisers of the quadratic model, for a smooth objective and for one with L1."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from .._algebra import add_scaled, dot
from .model import Array
from .preconditioners import Preconditioner, Solve
from .problem import Problem

MOST_PRODUCTS = 500


@dataclass
class Direction:
    step: Array
    slope: float  # of the objective along the step
    gain: float  # what the model expects the objective to fall by
    solved: bool  # to the accuracy that was asked


def conjugate_gradients(
    product: Callable[[Array], Array], solve: Solve, residual: Array, forcing: float, most: float
) -> tuple[Array, int, bool]:
    """Solve H x = residual, which is updated in place. Returns x, the products, and success.

    It stops when the preconditioned residual has shrunk by `forcing`, and is that small beside
    x' H x too: a preconditioner that is far off in one direction exaggerates the first residual.
    """
    x, p = np.zeros_like(residual), solve(residual)
    first = size = dot(residual, p)
    decrement, products = 0.0, 0
    while size > 0 and products < most:
        hp, products = product(p), products + 1
        curvature = dot(p, hp)
        if not curvature > 0:
            return (p if products == 1 else x), products, False
        alpha = size / curvature
        add_scaled(x, alpha, p)
        add_scaled(residual, -alpha, hp)
        decrement += alpha * size
        z = solve(residual)
        size, before = dot(residual, z), size
        if size <= forcing**2 * min(first, 10 * decrement):
            return x, products, True
        add_scaled(z, size / before, p)
        p = z
    return x, products, not size > 0


class Smooth:
    """Newton's direction, by preconditioned conjugate gradients."""

    def __init__(self, problem: Problem) -> None:
        self.problem, self.model = problem, problem.model
        self.preconditioner, self.damping = Preconditioner(problem), 0.0

    @cached_property
    def spread(self) -> Array:
        """Each weight's column's sum of squares about its mean: the unit of damping."""
        m = self.model.outputs
        spread = self.problem.variances[:, None] * self.problem.count / m
        return self.model.join(spread.repeat(m, 1), np.zeros(m))

    def vector_type(self, point: Array) -> Any:
        return point.dtype if self.model.size > 100_000 else np.float64

    def project(self, vector: Array) -> Array:
        """The optimum sums to zero over the classes, so only such steps are worth taking.

        Under L1 that holds for the intercepts alone.
        """
        if self.model.ignores_shift:
            w, b = self.model.split(vector)
            if not self.problem.l1:
                w -= (np.einsum("jk->j", w) / len(b))[:, None]
            b -= b.sum() / len(b)
        return vector

    def projected(self, solve: Solve, residual: Array) -> Array:
        return self.project(solve(residual))

    def size(self, theta: Array, gradient: Array, point: Array) -> float:
        """The gradient's squared length under the last preconditioner."""
        r = self.project(gradient.astype(self.vector_type(point)))
        return dot(r, self.preconditioner.solver(r.dtype)(r))

    def settled(self, theta: Array, gradient: Array, tol: float, value: float) -> bool:
        """Whether a small estimate of the gap can be believed.

        It cannot if one outlier supplies a column's curvature, or if the diagonal hides nearly
        dependent columns. The penalty's own curvature gives a bound that holds regardless.
        """
        g, allowed = gradient[: -self.model.outputs], 2 * self.problem.l2 * tol * value
        if dot(g, g) <= allowed:
            return True
        return not self.preconditioner.sharpen() and (dot(g, g) <= 100 * allowed or not allowed)

    def find(self, theta: Array, gradient: Array, point: Array, forcing: float) -> Direction:
        """`point` is theta in the type that Hessian products are to use."""
        self.preconditioner.update(point)
        if not self.damping:
            direction = self.solve(gradient, point, forcing)
            if self.problem.l2 or not self.is_wild(direction.step, theta):
                return direction
        # Damping in proportion to the gradient bounds the step, and vanishes at the optimum.
        pull = np.divide(gradient, self.spread, np.zeros_like(theta), where=self.spread > 0)
        factor = max(self.damping, 1e-4) * (dot(gradient, pull) / self.problem.count) ** 0.5
        return self.solve(gradient, point, forcing, factor * self.spread)

    def is_wild(self, step: Array, theta: Array) -> bool:
        """Without a penalty, a column that separates a class loses all its curvature."""
        reach, size = (float((v * v * self.spread).max()) for v in (step, theta))
        return not reach < 1e4 * (size + self.problem.count)

    def stalled(self) -> None:
        """The last direction led nowhere."""
        self.damping = min(max(10 * self.damping, 1e-3), 1.0)
        self.preconditioner.charge(MOST_PRODUCTS)

    def solve(
        self, gradient: Array, point: Array, forcing: float, damping: Array | None = None
    ) -> Direction:
        dtype = self.vector_type(point)
        solve = self.preconditioner.solver(dtype, damping=damping)
        step, products, solved = conjugate_gradients(
            lambda v: self.problem.product(point, v, damping),
            partial(self.projected, solve),
            self.project(np.negative(gradient, dtype=dtype)),
            forcing,
            min(self.preconditioner.patience(), MOST_PRODUCTS),
        )
        self.preconditioner.charge(products)
        step = step.astype(float, copy=False)
        slope = dot(gradient, step)
        return Direction(step, slope, -slope / 2, solved)
