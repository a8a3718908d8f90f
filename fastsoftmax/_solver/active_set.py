"""The proximal Newton direction under an L1 penalty, from the whole Hessian."""

import numpy as np

from .._algebra import dot, minimise_l1_quadratic
from .._types import Array
from . import costs
from .directions import Direction
from .faces import FaceMethod
from .preconditioners.base import jitters, positive
from .preconditioners.exact import Exact
from .problem import Iterate
from .refinement import solve_to_rounding


class ActiveSet(FaceMethod):
    def find(self, now: Iterate, point: Array, forcing: float, slack: Array | None) -> Direction:
        step, solved = self._from_matrix(now, slack), True
        # The jitter holds back a shift of all classes, so that is made exactly. A needless shift
        # would round away the last digits of the step.
        shifted = self.problem.recentre(now.theta + step) - now.theta
        value, weights = self.problem.penalty.value, self.model.weights
        saving = value(weights(now.theta + step)) - value(weights(now.theta + shifted))
        if slack is None or saving > costs.FELT * abs(self._linear_change(now, step)):
            step = shifted
        if slack is not None:
            step, solved = self._refined(now, step, forcing, slack)
        return Direction(step, abs(self._linear_change(now, step)) / 2, solved)

    def _linear_change(self, now: Iterate, step: Array) -> float:
        """The model's change without its quadratic term."""
        w, change = self.model.weights(now.theta), self.model.weights(step)
        growth = np.where(w * (w + change) > 0, np.sign(w) * change, abs(w + change) - abs(w))
        return dot(now.gradient, step) + float((self.problem.penalty.lasso * growth).sum())

    def _from_matrix(self, now: Iterate, slack: Array | None) -> Array:
        model, penalty, hessian = self.model, self.problem.penalty, self.ladder.current
        assert isinstance(hessian, Exact)
        m, diagonal = model.outputs, positive(hessian.with_ridge(penalty.ridge))
        l1, start = np.full(model.size, self.problem.padded(penalty.lasso)), now.theta.copy()
        l1[-m:], start[-m:] = 0 if model.intercept else np.inf, 0
        if model.ignores_shift:  # The intercepts are free only up to a shift, so one is held.
            l1[-m + diagonal[-m:].argmax()] = np.inf
        slack = np.zeros(model.size) if slack is None else costs.SPARE * slack
        for jitter in jitters(diagonal.dtype, model.size):
            step = minimise_l1_quadratic(
                hessian.matrix, diagonal * (1 + jitter), now.gradient, start, l1, slack
            )
            if step is not None:
                return step
        return np.zeros(model.size)

    def _refined(
        self, now: Iterate, step: Array, forcing: float, slack: Array
    ) -> tuple[Array, bool]:
        """Solve again on the step's face through X, which knows directions that X'X rounds away."""
        problem, end = self.problem, now.theta + step
        signs = self.signs(end)
        free = self.in_play(signs)
        gradient = now.gradient + problem.product(now.theta, step)
        self.pin(free, end)
        inverse = self.inverse_on(free, problem.penalty.ridge)
        residual = -(gradient + problem.padded(problem.penalty.lasso) * signs) * free
        move, _, solved, *_ = solve_to_rounding(
            problem,
            self.ladder,
            now.theta,
            inverse,
            residual,
            forcing,
            np.where(free, slack, np.inf),
        )
        crossing = np.flatnonzero(signs * (end + move) < 0)
        if not len(crossing):
            return step + move, solved
        # Either stop where the first weight reaches zero, or go through and pay the penalty.
        lengths = -end[crossing] / move[crossing]
        first, stopped = crossing[lengths.argmin()], step + lengths.min() * move
        stopped[first] = -now.theta[first]

        def model_change(s: Array) -> float:
            return self._linear_change(now, s) + dot(s, problem.product(now.theta, s)) / 2

        return min(stopped, step + move, key=model_change), False
