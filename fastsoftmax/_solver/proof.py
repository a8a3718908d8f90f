"""When to ask for a certificate, and the two promises beyond it: probabilities and selection."""

from functools import partial
from typing import NamedTuple

import numpy as np

from .._types import Array
from . import costs
from .certificate import EPSILON, NO_CERTIFICATE, certify
from .newton import GAP_MARGIN, Newton, Settings
from .problem import Iterate, Problem
from .refinement import solve_to_rounding

# The estimates of what is left can be out by these factors, so the fit goes on that much further.
PROBABILITY_MARGIN, VIOLATION_MARGIN = 3, 3
# The estimate of the gap says little of the lightest rows. So a step is trusted to have left as
# little as the first share of it only if they weigh as much as the average, and else the second.
LEAST_CONTRACTION, LIGHT_CONTRACTION = 1e-4, 0.01
VIOLATION_SHARE = 10  # times the root of tol: 1% of the L1 penalty by default
PARAMETER_ROUNDING = 4  # units in the last place that noisy steps leave in the parameters
# Steps in a row that get nowhere, after which the fit is as good as rounding allows, and after
# which it gives up.
SETTLED_STALLS, MOST_STALLS = 2, 6


def is_tolerated(violation: Array, problem: Problem, settings: Settings) -> bool:
    """Whether each optimality condition is near enough to holding. Only L1 sets a limit."""
    share = VIOLATION_SHARE * settings.provable_tol**0.5 / VIOLATION_MARGIN
    if (limits := problem.penalty.tolerated_violation(share)) is None:
        return True
    of_weights, of_intercepts = problem.model.weights(violation), problem.model.split(violation)[1]
    return bool((of_weights <= limits).all() and of_intercepts.max() <= np.max(limits))


def free_move(newton: Newton, theta: Array, residual: Array) -> Array:
    """The move of the free columns and the intercepts that cancels their residual."""
    problem, model = newton.problem, newton.problem.model
    assert problem.penalty.factors and newton.slack is not None
    free = model.by_column(problem.penalty.factors.columns == 0, model.intercept)
    inverse = newton.ladder.current.solver(np.float64, 0.0, free)
    slack = np.where(free, newton.slack, np.inf)

    def balanced(r: Array) -> Array:
        z = inverse(r * free)
        for part in model.split(z) if model.ignores_shift else ():
            part -= part.mean(axis=-1, keepdims=True)
        return z

    return solve_to_rounding(problem, newton.ladder, theta, balanced, -residual * free, 0, slack).x


def _gradient_per_rounding(newton: Newton, centre: Array) -> Array:
    """A bound on how much each gradient changes if every parameter moves by its last digit.

    That is |H| |theta| epsilon. No entry of H exceeds the root of the product of its two diagonal
    entries, and a row's curvature links an output to the others by no more than to itself.
    """
    model, current = newton.problem.model, newton.ladder.current
    (variances, mass), (w, b) = model.split(current.diagonal), model.split(abs(newton.now.theta))
    roots = np.sqrt(variances + mass * (centre + current.means) ** 2)
    length = ((roots * w).sum(axis=0) + np.sqrt(mass) * (b + 1)).max()
    return EPSILON * length * model.join(roots, np.sqrt(mass))


class Movement(NamedTuple):
    """The most that a step moved any probability. What is left scales as the root of the gap."""

    step: int
    most: float
    gain: float


class Proof:
    """The best certificate of a solve so far. Later steps only lower the objective."""

    def __init__(self, newton: Newton) -> None:
        self.newton, self.problem, self.certificate = newton, newton.problem, NO_CERTIFICATE
        self.failures = 0
        self.moved: Movement | None = None  # It serves for one more step, which saves a pass.

    @property
    def gap(self) -> float:
        return self.certificate.gap_at(self.newton.now.value)

    @property
    def holds(self) -> bool:
        return self.gap <= self.newton.allowed

    def _certify(self, at: Iterate, step: Array | None) -> None:
        newton = self.newton
        point, mass = newton.point if step is None else at.theta, newton.ladder.current.mass
        solve = None
        if len(self.problem.penalty.free_columns):
            newton.measure_slack()
            solve = partial(free_move, newton, at.theta)
        found = certify(self.problem, at, step, point, mass, newton.slack, newton.allowed, solve)
        if newton.slack is not None and newton.slack_step < len(newton.curve):
            # An old measure of the rounding can show that there is hope, but it proves nothing.
            if found.gap <= newton.allowed:
                newton.measure_slack()
                return self._certify(at, step)
        elif found.gap_at(newton.now.value) <= self.gap:
            self.certificate = found
        self.failures += not self.holds

    def attempt(self) -> None:
        """If there is hope: first with the gradient as it is, then along the latest step."""
        newton = self.newton
        if (
            self.holds
            or newton.now.dtype != np.float64
            or not (newton.is_near or newton.has_settled)
        ):
            return
        if newton.penalty_gap <= newton.allowed:
            self._certify(newton.now, None)
        short = newton.direction.gain <= newton.allowed and newton.last.dtype == np.float64
        # The second way takes more passes than a last rough step and the first way together.
        nearly = newton.penalty_gap < costs.LAST_STEP * newton.allowed and not newton.stalls
        if short and not self.holds and (self.problem.costs.small or self.failures or not nearly):
            if newton.slack is None:
                newton.measure_slack()
            self._certify(newton.last, newton.direction.step)

    def last_attempt(self) -> None:
        """Get the best bound there is for a solve that ends without a proof."""
        newton = self.newton
        if not self.holds:
            newton.now = self.problem.evaluate(newton.now.theta)
            newton.measure_slack()
            newton.ladder.update(newton.point)
            self._certify(newton.now, None)
            if newton.last.dtype == np.float64:
                self._certify(newton.last, newton.direction.step)

    def is_complete(self) -> bool:
        newton = self.newton
        if self.holds and newton.stalls >= SETTLED_STALLS:
            # The allowance for rounding can be far too generous, so it is the last resort.
            return self._selection_has_settled(up_to_rounding=newton.stalls >= MOST_STALLS)
        return (
            self.holds
            and newton.is_near
            and self._selection_has_settled(up_to_rounding=False)
            and self._probabilities_have_settled()
        )

    def _probabilities_have_settled(self) -> bool:
        newton, problem = self.newton, self.problem
        tol = newton.tol / PROBABILITY_MARGIN**2
        # By Pinsker's inequality, a probability is off by at most the root of gap / (2 weight).
        gap = min(self.gap, GAP_MARGIN * newton.left)
        if problem.model.loss.constant_curvature or gap <= 2 * tol * problem.survey.lightest:
            return True
        if self.moved is None or self.moved.step < len(newton.curve) - 1:
            step = (newton.now.theta - newton.last.theta).astype(newton.dtype)
            most = problem.rows.probability_changes(newton.point, step).max()
            self.moved = Movement(len(newton.curve), most, newton.direction.gain)
        contraction = newton.left / self.moved.gain if self.moved.gain else 1
        least = min(LEAST_CONTRACTION / problem.survey.lightest, LIGHT_CONTRACTION)
        least **= 1 + len(newton.curve) - self.moved.step
        return bool(self.moved.most**2 * max(contraction, least) <= tol)

    def _selection_has_settled(self, up_to_rounding: bool) -> bool:
        """Whether the optimality conditions of an L1 penalty hold, for X as the user has it."""
        problem, model, now = self.problem, self.problem.model, self.newton.now
        if problem.penalty.smooth:
            return True
        centre = self.newton.settings.centre
        centre = np.zeros((model.columns, 1)) if centre is None else centre[:, None]
        g_w, g_b = model.split(now.gradient)
        violation = abs(problem.violation(now.theta, model.join(g_w + centre * g_b, g_b)))
        if up_to_rounding:
            violation -= PARAMETER_ROUNDING * _gradient_per_rounding(self.newton, centre)
        return is_tolerated(violation, problem, self.newton.settings)
