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
        self.damping = 1e-2  # more weights may be in play than the data can determine

    def steepest(self, theta: Array, gradient: Array) -> Array:
        """The subgradient of least length, which is zero at the optimum."""
        l1, m = self.problem.l1, self.model.outputs
        least = gradient + np.where(theta == 0, -gradient.clip(-l1, l1), np.copysign(l1, theta))
        least[-m:] = gradient[-m:] * self.model.intercept
        return least

    def size(self, theta: Array, gradient: Array, point: Array) -> float:
        least = self.steepest(theta, gradient)
        return float(least @ (least / self.scale))

    def settled(self, theta: Array, gradient: Array, tol: float) -> bool:
        """The optimality conditions, for X as the user has it, hold to a share of the penalty."""
        g_w, g_b = self.model.split(gradient)
        if self.problem.centre is not None:
            gradient = self.model.join(g_w + np.outer(self.problem.centre, g_b), g_b)
        allowed = 3 * tol**0.5 * max(self.problem.l1, 1e-3 * self.problem.l2)
        return bool(abs(self.steepest(theta, gradient)).max() <= allowed)

    def working_signs(self, theta: Array, least: Array) -> Array:
        """0 outside the working set. That may double: the zeros that promise most come in."""
        signs, zero = np.sign(theta), np.flatnonzero((theta == 0) & (least != 0))
        room = max(np.count_nonzero(signs), 100)
        if len(zero) > room:
            zero = zero[np.argpartition(least[zero] ** 2 / self.scale[zero], -room)[-room:]]
        signs[zero] = -np.sign(least[zero])
        return signs

    def pin(self, free: Array, theta: Array) -> None:
        """Moving all of a column's weights together changes no loss, so hold the least one still."""
        if self.model.ignores_shift:
            mask, weights, scale = (self.model.split(v)[0] for v in (free, theta, self.scale))
            whole = np.flatnonzero(mask.all(axis=1))
            whole = whole[scale[whole].min(axis=1) > 100 * self.problem.l2]
            mask[whole, abs(weights[whole]).argmin(axis=1)] = False

    def shift(self, theta: Array) -> Array:
        """Make that move exactly. The least penalty is at a median (Li and Osher's formula)."""
        if self.model.ignores_shift:
            (w, b), q = self.model.split(theta), self.model.outputs
            busy = np.flatnonzero(2 * np.count_nonzero(w, axis=1) >= q * (self.problem.l2 == 0) + 1)
            reach = self.problem.l1 / (q * self.problem.l2) if self.problem.l2 else 1e300 / q
            others = w[busy].mean(axis=1, keepdims=True) + reach * np.arange(-q, q + 1, 2)
            if not self.problem.l2 and q % 2 == 0:  # any middle value will do, and a weight gives a zero
                others[:, q // 2] = 0
            w[busy] -= np.partition(np.c_[w[busy], others], q, axis=1)[:, [q]]
            b -= b.mean()
        return theta

    def find(self, theta: Array, gradient: Array, point: Array, forcing: float) -> Direction:
        self.preconditioner.update(point)
        m, least = self.model.outputs, self.steepest(theta, gradient)
        diagonal = self.preconditioner.diagonal().astype(float)
        self.scale = np.maximum(diagonal + self.problem.l2, 1e-100)
        signs = self.working_signs(theta, least)
        working = signs != 0
        working[-m:], signs[-m:] = self.model.intercept, 0
        damping, products = self.damping * diagonal, 0

        def product(v: Array) -> Array:
            nonlocal products
            products += 1
            return self.problem.product(point, v) + damping * v

        step, residual, gain, solved, cut = np.zeros_like(theta), -least, 0.0, False, False
        first = float(least @ (least * working / self.scale))
        for face in range(MOST_FACES):
            here = theta + step
            free = working & ((here != 0) | (signs * residual >= 0))
            self.pin(free, here)
            if face and residual @ (residual * free / self.scale) <= forcing**2 * first:
                solved = True
                break
            solve, left = self.preconditioner.solver(float, free, self.damping), residual.copy()
            move, _, solved = conjugate_gradients(product, solve, left, max(forcing, 0.1), 50)
            if not (signs * (here + move) < 0).any():
                step, residual = step + move, left
                gain = float(step @ (residual - least)) / 2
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
        self.damping = min(max(self.damping * 4, 1e-4 * (gain == 0)), 1) if cut else max(self.damping / 8, 1e-12)
        self.preconditioner.charge(products)
        return Direction(self.shift(theta + step) - theta, float(least @ step), gain, solved)
