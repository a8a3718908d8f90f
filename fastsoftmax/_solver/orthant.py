"""The proximal Newton direction under an L1 penalty, from Hessian products alone.

Each weight in a working set keeps to one sign, which makes the model a quadratic with bounds.
Conjugate gradients solve it on a face; weights that cross zero stop there, and the face is revised.
"""

from typing import NamedTuple

import numpy as np

from .._algebra import dot
from .._types import Array
from . import costs
from .active_set import ActiveSet
from .conjugate_gradients import conjugate_gradients
from .directions import Direction
from .faces import FaceMethod
from .preconditioners.exact import Exact
from .preconditioners.ladder import Ladder
from .problem import Iterate


class Trial(NamedTuple):
    step: Array
    residual: Array  # minus the model's gradient there
    gain: float


class Orthant(FaceMethod):
    def __init__(self, ladder: Ladder) -> None:
        super().__init__(ladder)
        # More weights may be in play than the data can determine, so the Hessian gains this share
        # of each column's spread. It falls while the steps work.
        self.damping = costs.FIRST_DAMPING
        self.retreated = False  # whether the latest step had to
        self.spread = self.model.by_column(self.problem.spreads / self.model.outputs, 0)

    def _damping(self) -> Array:
        """It fades with the rows' curvature, which it would swamp once they are confident."""
        curvature = self.ladder.current.mass.sum() / self.problem.survey.mass
        return self.damping * min(curvature / costs.CONFIDENT, 1) * self.spread

    def _working_signs(self, theta: Array, violation: Array, curvatures: Array) -> Array:
        """0 outside the working set. That may double: the zeros that promise most come in."""
        signs, zeros = np.sign(theta), np.flatnonzero((theta == 0) & (violation != 0))
        room = max(int(np.count_nonzero(signs)), costs.FIRST_WORKING_SET)
        if len(zeros) > room:
            promise = violation[zeros] ** 2 / curvatures[zeros]
            zeros = zeros[np.argpartition(promise, -room)[-room:]]
        signs[zeros] = -np.sign(violation[zeros])
        return self.signs(signs)

    def find(self, now: Iterate, point: Array, forcing: float, slack: Array | None) -> Direction:
        if isinstance(self.ladder.current, Exact):
            return ActiveSet(self.ladder).find(now, point, forcing, slack)
        curvatures = self.curvatures()
        violation = self.problem.violation(now.theta, self.centred(now.gradient))
        trust = self.problem.trust_damping(self.model.split(violation)[0], costs.TRUSTED_CHANGE)
        trust = np.append(trust, np.zeros(self.model.outputs))
        signs = self._working_signs(now.theta, violation, curvatures + self._damping() + trust)
        if not self.retreated:  # Damping must not be what keeps a solve from its goal.
            self.damping = min(self.damping, forcing**2)
        damping = self._damping() + trust
        curvatures += damping
        quadratic = BoundedQuadratic(self, now, point, signs, damping, curvatures)
        size = dot(violation, violation * quadratic.working / curvatures)
        best, solved, length = quadratic.minimise(size, forcing)
        self.retreated = length is not None
        if length is None:
            self.damping /= costs.DAMPING_FALL
        else:
            rise = 1 if length > costs.SHORT_MOVE else costs.DAMPING_RISE
            self.damping = min(max(self.damping, costs.RENEWED_DAMPING) * rise, 1)
        self.ladder.charge(quadratic.products)
        step = self.problem.recentre(now.theta + best.step) - now.theta
        return Direction(step, best.gain, solved)


class BoundedQuadratic:
    """The model at one point, for steps in which the working weights keep their `signs`."""

    def __init__(
        self,
        method: Orthant,
        now: Iterate,
        point: Array,
        signs: Array,
        damping: Array,
        curvatures: Array,
    ) -> None:
        self.method, self.model, self.theta, self.point = method, method.model, now.theta, point
        self.signs, self.damping, self.curvatures = signs, damping, curvatures
        self.slopes = now.gradient + method.problem.padded(method.problem.penalty.lasso) * signs
        self.working = method.in_play(signs)
        self.products = 0

    def _product(self, vector: Array) -> Array:
        self.products += 1
        return self.method.ladder.product(self.point, vector) + self.damping * vector

    def _trial(self, step: Array, residual: Array) -> Trial:
        return Trial(step, residual, dot(step, residual - self.slopes) / 2)

    def _stopped_at_zero(self, step: Array) -> Trial:
        """The intercepts make up for the mean of what stopping takes from the outputs."""
        stopped = np.where(self.signs * (self.theta + step) < 0, -self.theta, step)
        taken = self.model.split(step - stopped)[0]
        stopped[-self.model.outputs :] += (self.method.ladder.current.means * taken).sum(axis=0)
        return self._trial(stopped, -self.slopes - self._product(stopped))

    def minimise(self, first_size: float, asked: float) -> tuple[Trial, bool, float | None]:
        """The best step; whether the gradient has shrunk as `asked`; and, if the last move led
        nowhere, the share of it that was of use."""
        method, signs, goal = self.method, self.signs, asked**2 * first_size
        ridge = method.problem.penalty.ridge + self.model.weights(self.damping)
        now = best = self._trial(np.zeros_like(self.theta), -self.slopes)
        inside, solved, failed_move, face = True, False, None, np.empty(0)
        for number in range(costs.ROUGH_FACES if asked > costs.USUAL_FORCING else costs.MOST_FACES):
            # Stopped weights stay out until a face's minimum lies inside the bounds.
            here, pull = self.theta + now.step, method.centred(now.residual)
            free = self.working & ((here != 0) | (signs * pull >= 0 if inside else signs == 0))
            method.pin(free, here)
            forcing = max(asked, costs.USUAL_FORCING)
            if inside and number:
                size = dot(pull, pull * free / self.curvatures)
                if (solved := size <= goal) or now is not best:
                    break
                if np.array_equal(free, face):  # The face has settled, so go all the way.
                    forcing = min(forcing, costs.SPARE * (goal / size) ** 0.5)
            if not np.array_equal(free, face):
                face, inverse = free, method.inverse_on(free, ridge)
            residual = now.residual.copy()
            most = min(costs.FACE_PRODUCTS * max(-np.log10(forcing), 1), method.ladder.patience())
            move = conjugate_gradients(self._product, inverse, residual, forcing, most).x
            if inside := not (signs * (here + move) < 0).any():
                now = self._trial(now.step + move, residual)
            else:
                failed_move = (now, move) if now is best else failed_move
                now = self._stopped_at_zero(now.step + move)
            best = now if now.gain >= best.gain else best
            if self.products > method.ladder.patience() * costs.PAYBACK:
                break
        if best is now or not failed_move or failed_move[0] is not best:
            return best, solved and now is best, None
        for length in costs.RETREATS:
            now = self._stopped_at_zero(best.step + length * failed_move[1])
            if now.gain > best.gain:
                return now, False, length
        return best, False, 0.0
