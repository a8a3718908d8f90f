"""Newton's method with a line search. It stops on quantities that do not depend on units."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .directions import Direction, Smooth
from .model import Array
from .orthant import Orthant
from .problem import Problem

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
    now, curve = Iterate.at(problem, theta, problem.working_type), list[float]()
    unpenalised, gap, stalls = not (problem.l1 or problem.l2), 1.0, 0
    goal = max(tol**3 if problem.small else tol / 10, 1e-20)
    while len(curve) < max_iter:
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

        exact, step = now.dtype == np.float64, direction.step
        if unpenalised and now.value < 1e-8 * problem.count:
            return Result(now.theta, curve, SEPARATION)
        near = (
            exact
            and gap <= goal
            and direction.solved
            and method.settled(now.theta, now.gradient, tol, now.value)
        )
        spent = exact and unpenalised and max(direction.gain, left) < 1e-10 * now.value
        if near and left < tol / 100 and not unpenalised:  # too little to move any row
            return Result(now.theta, curve)
        if near or spent:
            outputs, probabilities = problem.rows.movement(point, step.astype(point.dtype))
            growing = unpenalised and outputs > 0.1
            if growing and spent:  # the steps gain nothing, and yet do not shrink
                return Result(now.theta, curve, SEPARATION)
            if near and not growing and probabilities**2 * left <= tol / 9 * direction.gain:
                return Result(now.theta, curve)

        stalls = stalls + 1 if now.value >= last.value and now.dtype == last.dtype else 0
        if stalls and problem.single:
            problem.single, now = False, Iterate.at(problem, now.theta, np.float64)
        elif stalls == 8:
            short = gap > max(tol, 1e-14) or not method.settled(
                now.theta, now.gradient, 1e-5, now.value
            )
            return Result(
                now.theta,
                curve,
                "rounding errors stopped it; X may be very badly conditioned" if short else None,
            )
        elif stalls and gap > tol:
            method.stalled()
    return Result(
        now.theta, curve, f"it used up max_iter={max_iter}, about {gap:.1e} (relative) above it"
    )
