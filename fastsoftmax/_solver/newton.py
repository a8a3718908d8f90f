"""Newton's method: its state, and one step. It works on estimates, and never declares success."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from .._algebra import dot
from .._objective.penalties import Penalty
from .._types import Array, FloatType
from . import costs
from .certificate import beyond, rounding_slack
from .directions import Direction, Method, Smooth
from .line_search import search
from .orthant import Orthant
from .preconditioners.base import JITTER
from .preconditioners.ladder import Ladder
from .problem import Problem

LEAST_TOL = 1e-12  # float64 cannot prove much more than this.
LEAST_FALL = 1e-14  # of the objective, which is more than its rounding
GAP_MARGIN = 10  # The estimate of the gap can be out by this factor.
POLISH_POWER = 3  # This takes the default tol past the limit of float64, where steps are cheap.
FORCING_POWER = 0.25  # A residual that shrinks as a power of the gap converges superlinearly.
LEAST_GAIN_PER_SIZE = 0.05  # A gradient's size is never trusted to overstate the gap by more.
SQUARES_AIM = 1e-15  # Users expect least squares to be solved outright.
SPENT_GAIN = 1e-10  # of the objective: steps that gain less have stopped paying.
VANISHED_LOSS = 1e-8  # per row, which is as good as zero


@dataclass(frozen=True)
class Settings:
    tol: float
    max_iter: int
    centre: Array | None = None  # what the rows subtract from the user's X
    report: Callable[[float, float], None] | None = None  # gets each step's value and estimated gap
    rough: bool = False  # whether to stop near the optimum, with no proof

    @property
    def provable_tol(self) -> float:
        return min(max(self.tol, LEAST_TOL), 1)


@dataclass(frozen=True)
class Experience:
    """What a solve leaves for the next one, which starts about as near to its own optimum."""

    ladder: Ladder
    first_gain: float  # relative to the objective


class Newton:
    """One solve: its problem, and all that it has learnt."""

    def __init__(
        self, problem: Problem, theta: Array, settings: Settings, earlier: Experience | None = None
    ) -> None:
        self.problem, self.settings, self.tol = problem, settings, settings.provable_tol
        self.dtype: FloatType = np.float32 if problem.suits_float32 else np.float64  # of products
        self.ladder = Ladder(problem, self.dtype == np.float32)
        # Where exact steps are cheap, two more triple the digits. An L1 path cannot spare them.
        self.polishes = problem.costs.small and (problem.penalty.smooth or not earlier)
        if earlier:
            self.ladder = self.ladder.following(earlier.ladder)
        self.method: Method = (Smooth if problem.penalty.smooth else Orthant)(self.ladder)
        # A start that is expected to be near needs a float64 gradient at once.
        near = earlier and earlier.first_gain < costs.SINGLE_GAP and not self.ladder.sketching
        self.now = problem.evaluate(theta, np.float64 if near else self.dtype)
        loss_at_zero = problem.survey.mass * np.log(problem.model.classes)
        if not self.now.value < costs.HOPELESS_START * loss_at_zero:
            self.now = problem.evaluate(np.zeros_like(theta), self.dtype)
        self.point = self.now.theta.astype(self.dtype, copy=False)  # where products are taken
        self.last = self.now  # where the latest direction was found
        self.direction = Direction(np.zeros_like(theta), np.inf, False)
        self.curve: list[float] = []  # the objective after each step
        self.left = self.scale  # an estimate of the gap
        if earlier:
            self.left *= min(max(earlier.first_gain, self.tol), 1)
        self.first_gain = 1.0  # relative to the objective
        self.penalty_gap = np.inf  # what the gradient's violation would add to a certificate
        self.slack: Array | None = None  # the gradient's rounding, once that has come to matter
        self.slack_step = 0  # after which it was measured
        self.coasted = False  # whether a step has gone without looking at the preconditioner
        self.jams = 0  # steps in a row that have gained little of what they promised
        self.stalls = 0  # steps in a row that have lowered none of these three records
        self.least_value = self.least_left = self.least_violation = np.inf

    @property
    def scale(self) -> float:
        return self.problem.scale(self.now.value)

    @property
    def allowed(self) -> float:
        """The largest gap that is within tol of the optimum, which lies that far below."""
        return self.tol * self.scale / (1 + self.tol)

    @property
    def aim(self) -> float:
        """The estimated gap at which to ask for a certificate."""
        if self.problem.model.loss.constant_curvature:
            return SQUARES_AIM * self.scale
        return (self.tol**POLISH_POWER if self.polishes else self.tol / GAP_MARGIN) * self.scale

    @property
    def is_near(self) -> bool:
        return self.left <= self.aim and self.direction.solved

    @property
    def has_settled(self) -> bool:
        return bool(self.stalls or self.direction.gain < SPENT_GAIN * self.scale)

    @property
    def can_coast(self) -> bool:
        """Whether one more rough solve should end the fit. That is tried once."""
        ending = max(self.left / self.aim, self.penalty_gap / self.allowed) < costs.LAST_STEP
        return bool(ending and not self.coasted and not self.problem.costs.small)

    @property
    def separates_completely(self) -> bool:
        """Below log 2 of the least weight, every row gives its one class more than half."""
        survey = self.problem.survey
        return bool(self.now.value < min(np.log(2) * survey.lightest, VANISHED_LOSS * survey.mass))

    def advance(self) -> None:
        """Take a step, and estimate what is left."""
        problem, last, direction = self.problem, self.now, self._find_direction()
        dtype = last.dtype if self._is_rough(direction) else np.float64
        now = search(problem, last, direction.step, dtype)
        self.last, self.now, self.direction = last, now, direction
        self.point = now.theta.astype(self.dtype, copy=False)
        self.left = self._estimate_gap()
        near = self.left <= max(costs.NEAR_GAP * self.scale, self.aim)
        self.penalty_gap = self._penalty_gap() if near else np.inf
        if not self.curve:
            self.first_gain = direction.gain / self.scale
        self.curve.append(now.value)
        if self.settings.report:
            self.settings.report(now.value, self.left / self.scale)
        self._watch_progress()

    def approach(self, gap: float, steps: int) -> bool:
        """Take steps until the estimated gap is this share of the objective, and say if it is."""
        for _ in range(steps):
            self.advance()
            if max(self.left, self.direction.gain / GAP_MARGIN) < gap * self.scale:
                return True
            if self.stalls > costs.ROUGH_STALLS:
                break
        return False

    def change_penalty(self, penalty: Penalty) -> None:
        """Keep the point and the choice of preconditioner."""
        self.problem = self.ladder.problem = self.problem.under(penalty)
        self.method = type(self.method)(self.ladder)
        self.now = self.problem.evaluate(self.now.theta, self.dtype)
        self.left, self.least_value = self.scale, np.inf
        if self.dtype == np.float32 and not self.problem.suits_float32:
            self._leave_float32()

    def measure_slack(self) -> None:
        if self.slack is None or self.slack_step < len(self.curve):
            self.slack = rounding_slack(self.problem, self.now.theta)
            self.slack_step = len(self.curve)

    def _update_ladder(self) -> None:
        ladder, gain = self.ladder, self.direction.gain
        if len(self.curve) > costs.USUAL_STEPS:
            ladder.outdate(costs.HARD_STALE_PRODUCTS)
        elif gain > costs.STALE_GAIN * self.now.value:
            ladder.outdate(costs.STALE_PRODUCTS)
        if self.left < costs.FAR_GAP * self.scale:
            ladder.noise = costs.NOISE * self._care()
        # After a short step that went as foreseen, the Hessian has hardly changed.
        short = costs.LAST_STEP * self.left < gain < costs.NEAR_GAP * self.scale
        if short and ladder.is_model and self.slack is None and not self.problem.costs.small:
            ladder.fresh = False
        elif self.can_coast and ladder.share == 1:  # Nothing is built for so little work.
            self.coasted, ladder.fresh = True, False
        else:
            ladder.update(self.point)

    def _find_direction(self) -> Direction:
        earlier = self.ladder.current if self.jams >= costs.BOUNCES else None
        self._update_ladder()
        if earlier and self.ladder.remember_walls(earlier, self.now):
            found = self.method.find(self.now, self.point, costs.EXACT_FORCING, None)
            return replace(found, solved=False)
        current, forcing = self.ladder.current, self._forcing()
        # Without a penalty, dependent columns leave directions with no curvature at all.
        tight = costs.ROUNDING_FORCING if self.problem.penalty.confines else costs.USUAL_FORCING
        meets_rounding = forcing < tight and not (current.exact and self.ladder.fresh)
        # An exact factor alone will do, unless its jitter held the last step back.
        if current.exact and self.curve:
            step, gain = self.direction.step, self.direction.gain
            held_back = JITTER * dot(step, current.diagonal * step) > costs.FELT * gain
            meets_rounding = bool(meets_rounding or held_back or self.stalls)
        outdated = self.stalls or len(self.curve) >= self.slack_step + costs.SLACK_STEPS
        if outdated if self.slack is not None else meets_rounding:
            self.measure_slack()
        return self.method.find(self.now, self.point, forcing, self.slack)

    def _is_rough(self, direction: Direction) -> bool:
        """Whether the gradient after this step may be in float32, since more steps will follow."""
        if self.problem.model.loss.constant_curvature:
            return False
        # A sketch's steps each gain about the same share of what the one before did.
        shrinkage = min(direction.gain / self.direction.gain, 1) if self.direction.gain else 1
        more_to_come = self.ladder.share < 1 and direction.gain * shrinkage > self.aim
        return bool(more_to_come or costs.SINGLE_GAP * self.now.value < direction.gain)

    def _care(self) -> float:
        """A fit that takes many steps is a hard one, where rough steps only lead astray."""
        return costs.CARE ** max(len(self.curve) - costs.USUAL_STEPS, 0)

    def _forcing(self) -> float:
        """The share of the residual that the next solve may leave."""
        problem, gap = self.problem, self.left / self.scale
        quadratic = problem.model.loss.constant_curvature
        tightest = costs.SINGLE_FORCING if self.dtype == np.float32 else costs.TIGHTEST_FORCING
        if self.ladder.current.exact and self.ladder.fresh:
            return max(min(gap, costs.EXACT_FORCING), tightest)
        if gap > costs.NEAR_GAP and not quadratic:
            usual = min(max(gap**FORCING_POWER, costs.USUAL_FORCING), costs.LOOSEST_FORCING)
            return max(self._care() * usual, costs.CAREFUL_FORCING)
        needed = (self.aim / self.left) ** 0.5 if self.left > self.aim else 1.0
        if self.penalty_gap > self.allowed and gap <= costs.NEAR_GAP:
            needed = min(needed, problem.penalty.shrinkage(self.penalty_gap, self.allowed))
        # The Hessian changes along the step, which limits what one solve can gain. That does not
        # hold for a step that is short enough to be the certificate's.
        curved = 0 if quadratic or self.left < self.allowed / GAP_MARGIN else gap**0.5
        if self.ladder.share < 1:
            return self.ladder.noise**0.5 * costs.SKETCH_FORCING
        return min(max(costs.SPARE * needed, curved, tightest), costs.USUAL_FORCING)

    def _estimate_gap(self) -> float:
        """The latest step's gain, shrunk as the gradient has shrunk."""
        gain, value = self.direction.gain, self.now.value
        if gain > costs.FAR_GAP * value and not self.problem.model.loss.constant_curvature:
            left = gain / GAP_MARGIN  # So far out, no decision needs a better estimate.
        else:
            before = self.direction.size or self.method.size(self.last)
            after = self.method.size(self.now)
            left = after * max(gain / before, LEAST_GAIN_PER_SIZE) if before else after
        return left if left < value else value

    def _penalty_gap(self) -> float:
        problem, model, now = self.problem, self.problem.model, self.now
        centred = model.centred(now.gradient, self.ladder.current.means)
        centred[problem.penalty.free_columns] = 0  # They will settle as the intercepts do.
        w = model.weights(now.theta)
        violation = problem.penalty.violation(w, centred.ravel(model.order))
        slack = None if self.slack is None else model.weights(self.slack)
        return problem.penalty.gap(w, beyond(violation, slack), now.value)

    def _worst_violation(self) -> float:
        violation = self.problem.violation(self.now.theta, self.now.gradient)
        return float(abs(beyond(violation, self.slack)).max())

    def _watch_progress(self) -> None:
        now, hoped = self.now, costs.JAMMED * self.direction.gain
        jammed = hoped > max(self.last.value - now.value, SPENT_GAIN * self.last.value)
        self.jams = self.jams + 1 if jammed else 0
        if now.dtype != self.last.dtype:  # Values in the two types cannot be compared.
            self.least_value = np.inf
        fell = now.value < self.least_value * (1 - LEAST_FALL)
        violation = np.inf if fell else self._worst_violation()
        closer = self.left < self.least_left / 2 or violation < self.least_violation / 2
        self.stalls = 0 if fell or closer else self.stalls + 1
        self.least_violation = violation if fell else min(violation, self.least_violation)
        self.least_value = min(now.value, self.least_value)
        self.least_left = self.left if fell else min(self.left, self.least_left)
        far = self.left > costs.FAR_GAP * self.scale
        crawling = far and self.direction.gain < SPENT_GAIN * self.scale
        struggling = self.stalls or self.ladder.last >= costs.MOST_PRODUCTS
        if struggling and self.dtype == np.float32:
            self._leave_float32()
        elif self.stalls > 1 or crawling:
            self.ladder.stalled()

    def _leave_float32(self) -> None:
        self.dtype, self.point, self.least_value = np.float64, self.now.theta, np.inf
        self.now, self.stalls = self.problem.evaluate(self.now.theta), 0
        self.ladder.leave_float32()
