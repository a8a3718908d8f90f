"""Newton's method with a line search. It stops on quantities that do not depend on units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .directions import Direction, Smooth
from .model import Array
from .orthant import Orthant
from .problem import Problem

MOST_STALLS = 8
OPTIMAL = "optimal"
OUT_OF_STEPS = "it used up max_iter={}, about {:.1e} (relative) above it"
ROUNDING = "rounding errors stopped it; X may be very badly conditioned"
SEPARATION = (
    "there is none. The classes show separation, so without a penalty the coefficients grow "
    "without bound; use a finite C"
)


@dataclass
class Result:
    theta: Array
    curve: list[float] = field(default_factory=list)  # the objective after each step
    trouble: str | None = None  # why the optimum was not reached


@dataclass
class Iterate:
    theta: Array
    value: float
    gradient: Array
    dtype: Any  # that those two were computed in

    @classmethod
    def at(cls, problem: Problem, theta: Array, dtype: Any) -> "Iterate":
        return cls(theta, *problem.evaluate(theta, dtype), dtype)


def search(problem: Problem, start: Iterate, direction: Direction) -> Iterate:
    """Go along the direction to a sufficient decrease, or stay at the start."""
    # float32 gradients steer well enough until the optimum is near.
    dtype = start.dtype if direction.gain > 1e-3 * start.value else np.float64
    noise, length = 32 * float(np.finfo(start.dtype).eps) * start.value, 1.0
    for _ in range(30):
        trial = Iterate.at(problem, start.theta + length * direction.step, dtype)
        excess = trial.value - start.value - length * direction.slope
        if trial.value <= start.value + 1e-4 * length * direction.slope + noise:
            return trial
        # Towards the minimum of the parabola through what is known.
        shrink = -length * direction.slope / (2 * excess) if excess > 0 else 0
        length *= min(0.5, max(0.1, shrink))
    return start


def verdict(
    method: Smooth, now: Iterate, point: Array, direction: Direction, left: float, tol: float
) -> str | None:
    """OPTIMAL, SEPARATION, or None to go on. `left` estimates what there is left to gain."""
    problem = method.problem
    unpenalised = not (problem.l1 or problem.l2)
    if unpenalised and now.value < 1e-8 * problem.count:
        return SEPARATION
    if now.dtype != np.float64:
        return None
    goal = max(tol**3 if problem.small else tol / 10, 1e-20) * now.value
    near = (
        left <= goal
        and direction.solved
        and method.settled(now.theta, now.gradient, tol, now.value)
    )
    if near and left < tol / 100 and not unpenalised:  # too little to move any row
        return OPTIMAL
    spent = unpenalised and max(direction.gain, left) < 1e-10 * now.value
    if not (near or spent):
        return None
    outputs, probabilities = problem.rows.movement(point, direction.step.astype(point.dtype))
    if unpenalised and outputs > 0.1:  # with separation, steps that gain nothing do not shrink
        return SEPARATION if spent else None
    return OPTIMAL if near and probabilities**2 * left <= tol / 9 * direction.gain else None


@np.errstate(over="ignore")  # of a wild trial step, which the search then shortens
def minimise(
    problem: Problem,
    theta: Array,
    tol: float,
    max_iter: int,
    report: Callable[[int, float, float], None] | None = None,
) -> Result:
    """Bring the objective within `tol` (relative), and probabilities within its square root."""
    method = (Orthant if problem.l1 else Smooth)(problem)
    now = Iterate.at(problem, theta, problem.working_type)
    if not now.value < 1.5 * problem.count * np.log(problem.model.classes):  # far worse than zeros
        now = Iterate.at(problem, np.zeros_like(theta), problem.working_type)
    curve: list[float] = []
    gap, least_left, stalls = 1.0, np.inf, 0
    while len(curve) < max_iter and stalls < MOST_STALLS:
        point = now.theta.astype(problem.working_type, copy=False)
        forcing = 1e-3 if problem.small else min(max(gap**0.25, 0.1), 0.3)
        direction = method.find(now.theta, now.gradient, point, forcing)
        last, now = now, search(problem, now, direction)
        # The step's gain, shrunk as the gradient has shrunk, estimates what is left to gain.
        before, after = (method.size(at.theta, at.gradient, point) for at in (last, now))
        left = after * max(direction.gain / before, 0.05) if before > 0 else after
        gap = left / now.value if now.value else 0.0
        curve.append(now.value)
        if report:
            report(len(curve), now.value, gap)
        if reason := verdict(method, now, point, direction, left, tol):
            return Result(now.theta, curve, None if reason is OPTIMAL else reason)

        fell = now.value < last.value * (1 - 1e-14) or now.dtype != last.dtype
        stalls, least_left = (
            0 if fell or left < least_left / 2 else stalls + 1,
            min(left, least_left),
        )
        if stalls and problem.single:
            problem.single, now = False, Iterate.at(problem, now.theta, np.float64)
        elif stalls and gap > tol:
            method.stalled()
    if stalls < MOST_STALLS:
        return Result(now.theta, curve, OUT_OF_STEPS.format(max_iter, gap))
    return Result(now.theta, curve, ROUNDING if gap > 1e-12 else None)
