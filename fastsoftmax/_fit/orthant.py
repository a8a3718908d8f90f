"""The proximal Newton direction under an L1 penalty.

Each weight in the working set keeps to one sign, which makes the penalty linear and the model a
quadratic with bounds. Conjugate gradients solve it on a face; weights that cross zero stop there,
exactly, and the face is revised. It needs only Hessian products, so it works on any `Rows`.
"""

import numpy as np

from .directions import Direction, Smooth, conjugate_gradients
from .model import Array
from .problem import Problem

MOST_FACES = 12


class Orthant(Smooth):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.damping = 1e-2  # more weights than the data can determine may be in play

    def steepest(self, theta: Array, gradient: Array) -> Array:
        """The subgradient of least length, which is zero at the optimum."""
        l1, m = self.problem.l1, self.model.outputs
        least = np.where(theta == 0, gradient - gradient.clip(-l1, l1), gradient + l1 * np.sign(theta))
        least[-m:] = gradient[-m:] * self.model.intercept
        return least

    def size(self, theta: Array, gradient: Array, point: Array) -> float:
        least = self.steepest(theta, gradient)
        return float(least @ (least / self.scale))

    def find(self, theta: Array, gradient: Array, point: Array, forcing: float) -> Direction:
        self.preconditioner.update(point)
        m, least = self.model.outputs, self.steepest(theta, gradient)
        diagonal = self.preconditioner.diagonal().astype(float)
        self.scale = np.maximum(diagonal + self.problem.l2, 1e-100)
        signs = np.where(theta == 0, -np.sign(least), np.sign(theta))
        # The working set may double: the zeros that promise most come in first.
        promise = np.where(theta == 0, least**2 / self.scale, 0)
        room = max(np.count_nonzero(theta), 100)
        if np.count_nonzero(promise) > room:
            signs[(theta == 0) & (promise < np.partition(promise, -room)[-room])] = 0
        working = signs != 0
        working[-m:], signs[-m:] = self.model.intercept, 0
        damping = self.damping * diagonal
        products = 0

        def product(v: Array) -> Array:
            nonlocal products
            products += 1
            return self.problem.product(point, v) + damping * v

        step, residual, gain, solved, cut = np.zeros_like(theta), -least, 0.0, False, False
        first = float(least @ (least * working / self.scale))
        for face in range(MOST_FACES):
            free = working & ((theta + step != 0) | (signs * residual >= 0))
            if face and residual @ (residual * free / self.scale) <= forcing**2 * first:
                solved = True
                break
            solve = self.preconditioner.solver(float, free, self.damping)
            left = residual.copy()
            move, _, solved = conjugate_gradients(product, solve, left, max(forcing, 0.1), 50)
            if not (signs * (theta + step + move) < 0).any():
                step, residual = step + move, left
                gain = float(step @ (residual - least)) / 2
                if solved and forcing >= 0.1:
                    break
                continue
            solved = False
            for length in 0.25 ** np.arange(8):
                trial = step + length * move
                trial = np.where(signs * (theta + trial) < 0, -theta, trial)
                left = -least - product(trial)
                if (trial_gain := float(trial @ (left - least)) / 2) > gain:
                    step, residual, gain = trial, left, trial_gain
                    break
                cut |= length < 0.1
            else:
                break
        self.note = f"faces {face} damping {self.damping:.0e} nnz {np.count_nonzero(theta+step)} prod {products} viol {abs(least).max()/self.problem.l1:.1e} {solved}"
        self.damping = min(self.damping * 4, 1) if cut else max(self.damping / 8, 1e-12)
        self.preconditioner.charge(products)
        return Direction(step, float(least @ step), gain, solved)
