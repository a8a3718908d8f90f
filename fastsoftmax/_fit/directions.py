"""Approximate minimisers of the quadratic model, for a smooth objective and for one with L1."""

from collections.abc import Callable
from dataclasses import dataclass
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
        self.preconditioner = Preconditioner(problem)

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

    def size(self, theta: Array, gradient: Array, point: Array) -> float:
        """The gradient's squared length under the last preconditioner."""
        r = self.project(gradient.astype(self.vector_type(point)))
        return dot(r, self.preconditioner.solver(r.dtype)(r))

    def settled(self, theta: Array, gradient: Array, tol: float, value: float) -> bool:
        """Whether a small estimate of the gap can be believed. The penalty alone bounds the gap."""
        g = gradient[: -self.model.outputs]
        return dot(g, g) <= 2 * self.problem.l2 * tol * value or not self.preconditioner.sharpen()

    def find(self, theta: Array, gradient: Array, point: Array, forcing: float) -> Direction:
        """`point` is theta in the type that Hessian products are to use."""
        self.preconditioner.update(point)
        dtype = self.vector_type(point)
        solve = self.preconditioner.solver(dtype)
        step, products, solved = conjugate_gradients(
            lambda v: self.problem.product(point, v),
            lambda r: self.project(solve(r)),
            self.project(np.negative(gradient, dtype=dtype)),
            forcing,
            min(self.preconditioner.patience(), MOST_PRODUCTS),
        )
        self.preconditioner.charge(products)
        step = step.astype(float, copy=False)
        slope = dot(gradient, step)
        return Direction(step, slope, -slope / 2, solved)
