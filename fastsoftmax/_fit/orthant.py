"""The proximal Newton direction under an L1 penalty.

Each weight in the working set keeps to one sign, which makes the penalty linear and the model a
quadratic with bounds. Conjugate gradients solve it on a face; weights that cross zero stop there,
exactly, and the face is revised. It needs only Hessian products, so it works on any `Rows`.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._algebra import dot
from .directions import Direction, Smooth, conjugate_gradients
from .model import Array
from .problem import Problem

MOST_FACES = 20


class Trial(NamedTuple):
    step: Array
    residual: Array  # minus the model's gradient there
    gain: float


class Orthant(Smooth):
    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.damping = 1e-3  # more weights may be in play than the data can determine

    def steepest(self, theta: Array, gradient: Array) -> Array:
        """The subgradient of least length, which is zero at the optimum."""
        l1, m = self.problem.l1, self.model.outputs
        least = gradient + np.where(theta == 0, -gradient.clip(-l1, l1), np.copysign(l1, theta))
        least[-m:] = gradient[-m:] * self.model.intercept
        return least

    def centred(self, gradient: Array) -> Array:
        """What the weights' gradient will be once the intercepts have settled."""
        g_w, g_b = self.model.split(gradient)
        return self.model.join(g_w - self.preconditioner.means * g_b, g_b)

    def size(self, theta: Array, gradient: Array, point: Array) -> float:
        least = self.steepest(theta, self.centred(gradient))
        return dot(least, least / self.scale)

    def settled(self, theta: Array, gradient: Array, tol: float, value: float) -> bool:
        """The optimality conditions, for X as the user has it, hold to a share of the penalty."""
        g_w, g_b = self.model.split(gradient)
        if self.problem.centre is not None:
            gradient = self.model.join(g_w + np.outer(self.problem.centre, g_b), g_b)
        allowed = 3 * tol**0.5 * max(self.problem.l1, 1e-6 * self.problem.l2)
        return bool(abs(self.steepest(theta, gradient)).max() <= allowed)

    def working_signs(self, theta: Array, least: Array) -> Array:
        """0 outside the working set. That may double: the zeros that promise most come in."""
        signs, zero = np.sign(theta), np.flatnonzero((theta == 0) & (least != 0))
        room = max(int(np.count_nonzero(signs)), 100)
        if len(zero) > room:
            zero = zero[np.argpartition(least[zero] ** 2 / self.scale[zero], -room)[-room:]]
        signs[zero] = -np.sign(least[zero])
        return signs

    def pin(self, free: Array, theta: Array) -> None:
        """Moving all of a column's weights together changes no loss, so hold the least still."""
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
            if (
                not self.problem.l2 and q % 2 == 0
            ):  # any middle value will do, and a weight gives a zero
                others[:, q // 2] = 0
            w[busy] -= np.partition(np.c_[w[busy], others], q, axis=1)[:, [q]]
            b -= b.mean()
        return theta

    def stop_at_zero(self, theta: Array, signs: Array, step: Array) -> Array:
        """The intercepts make up for the mean of what that takes from the outputs."""
        stopped = np.where(signs * (theta + step) < 0, -theta, step)
        taken = self.model.split(step - stopped)[0]
        stopped[-self.model.outputs :] += (self.preconditioner.means * taken).sum(axis=0)
        return stopped

    def find(self, theta: Array, gradient: Array, point: Array, forcing: float) -> Direction:
        self.preconditioner.update(point)
        m, least = self.model.outputs, self.steepest(theta, self.centred(gradient))
        damping, products = self.damping * self.spread, 0
        self.scale = np.maximum(self.preconditioner.diagonal() + damping + self.problem.l2, 1e-100)
        signs = self.working_signs(theta, least)
        working = signs != 0
        working[-m:], signs[-m:] = self.model.intercept, 0
        first = dot(least, least * working / self.scale)
        slopes = gradient + self.problem.l1 * signs

        def product(v: Array) -> Array:
            nonlocal products
            products += 1
            return self.problem.product(point, v, damping)

        def trial(step: Array, residual: Array | None = None) -> Trial:
            residual = -slopes - product(step) if residual is None else residual
            return Trial(step, residual, dot(step, residual - slopes) / 2)

        now = best = trial(np.zeros_like(theta), -slopes)
        inside, solved, retreat = True, False, None
        for face in range(MOST_FACES):
            # Stopped weights stay out until a face's minimum lies inside the bounds.
            here, pull = theta + now.step, self.centred(now.residual)
            free = working & ((here != 0) | (signs * pull >= 0 if inside else signs == 0))
            self.pin(free, here)
            if inside and face:
                solved = dot(pull, pull * free / self.scale) <= forcing**2 * first
                if solved or now is not best:
                    break
            solve, residual = (
                self.preconditioner.solver(float, free, damping),
                self.project(now.residual.copy()),
            )
            move = conjugate_gradients(
                product,
                partial(self.projected, solve),
                residual,
                max(forcing, 0.1),
                50,
            )[0]
            inside = not (signs * (here + move) < 0).any()
            if inside:
                now = trial(now.step + move, residual)
            else:
                retreat = (now.step, move) if now is best else retreat
                now = trial(self.stop_at_zero(theta, signs, now.step + move))
            best = now if now.gain >= best.gain else best
        solved = solved and now is best
        if best is not now and retreat and retreat[0] is best.step:  # the full move led nowhere
            for length in 0.25 ** np.arange(1, 9):
                now = trial(self.stop_at_zero(theta, signs, best.step + length * retreat[1]))
                if now.gain > best.gain:
                    best = now
                    break
            self.damping = min(max(self.damping, 1e-9) * (1 if length > 0.1 else 10), 1)
        else:
            self.damping = max(self.damping / 8, 1e-16)
        self.preconditioner.charge(products)
        step = self.shift(theta + best.step) - theta
        return Direction(step, dot(slopes, best.step), best.gain, solved)
