"""Newton's method with a line search. It stops on quantities that do not depend on units."""

import os
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .directions import Direction, Smooth
from .model import Array
from .problem import Problem


@dataclass
class Result:
    theta: Array
    curve: list[float] = field(default_factory=list)  # the objective after each step
    trouble: str | None = None  # why the optimum was not reached


def search(
    problem: Problem, theta: Array, value: float, direction: Direction, dtype: Any
) -> tuple[Array, float, Array, float] | None:
    """The parameters, objective, gradient and step length of a sufficient decrease."""
    noise, length = 32 * float(np.finfo(dtype).eps) * abs(value), 1.0
    for _ in range(40):
        trial = theta + (direction.step if length == 1 else length * direction.step)
        new_value, gradient = problem.evaluate(trial, dtype)
        if new_value <= value + 1e-4 * length * direction.slope + noise:
            return trial, new_value, gradient, length
        # The minimum of a parabola through what is known, kept within bounds.
        excess = new_value - value - length * direction.slope
        length *= min(0.5, max(0.1, -length * direction.slope / (2 * excess))) if 0 < excess < np.inf else 0.1
    return None


def minimise(problem: Problem, theta: Array, tol: float, max_iter: int, report: Any) -> Result:
    """Bring the objective within `tol` (relative), and probabilities within its square root."""
    from .orthant import Orthant
    method = (Orthant if problem.l1 else Smooth)(problem)
    result, start = Result(theta), time.perf_counter()
    linear = problem.model.loss.curvature is None
    # float32 gradients steer well enough until the optimum is near.
    dtype: Any = np.float32 if problem.single else np.float64
    value, gradient = problem.evaluate(theta, dtype)
    first_value, gap = value, 1.0
    goal = max(tol**3, 1e-22) if problem.small else tol / 10
    for _ in range(max_iter):
        point = theta.astype(np.float32 if problem.single else np.float64, copy=False)
        forcing = 1e-3 if problem.small or linear else float(np.clip(gap**0.25, float(os.environ.get("LO",0.1)), float(os.environ.get("HI",0.3))))
        direction = method.find(theta, gradient, point, forcing)
        before = method.size(theta, gradient, point)
        exact = dtype == np.float64
        if direction.gain < 1e-3 * value:
            dtype = np.float64
        if not exact and dtype == np.float64:
            value *= 1 + 1e-6
        found = search(problem, theta, value, direction, dtype)
        if found is None:
            if problem.single:
                problem.single, dtype = False, np.float64
                value, gradient = problem.evaluate(theta, dtype)
                continue
            result.curve.append(value)
            if direction.gain > tol * value:
                result.trouble = "rounding errors stopped it; X may be very badly conditioned"
            return result
        theta, value, gradient, length = found
        result.theta = theta
        result.curve.append(value)
        # The step's gain, shrunk as the gradient has shrunk, estimates what is left to gain.
        shrink = method.size(theta, gradient, point) / before if before > 0 else 0.0
        gap = max(direction.gain, 0) * shrink / value if value else 0.0
        report(len(result.curve), value, gap, time.perf_counter() - start)
        if os.environ.get("DBG"):
            print(f"  kind {method.preconditioner.kind} builds {method.preconditioner.builds} cg {method.preconditioner.last} len {length:.2g} gain {direction.gain/value:.1e} gap {gap:.1e} F {value:.10g} {np.dtype(dtype).name} t={1e3*(time.perf_counter()-start):.1f}", getattr(method,"note",""))
        unpenalised = not (problem.l1 or problem.l2 or linear)
        if unpenalised and value < 1e-9 * first_value:
            result.trouble = SEPARATION
            return result
        if gap > goal or dtype != np.float64 or not (direction.solved or gap == 0):
            continue
        if linear or (gap * value < tol / 100 and not unpenalised):
            return result
        outputs, probabilities = problem.rows.movement(point, direction.step.astype(point.dtype))
        if unpenalised and outputs > 0.3:
            if gap < min(goal, 1e-10):
                result.trouble = SEPARATION
                return result
        elif probabilities * shrink**0.5 < tol**0.5 / 3:
            return result
    result.trouble = f"it used up max_iter={max_iter}, about {gap:.1e} (relative) above it"
    return result


SEPARATION = (
    "there is none: the classes show separation, so without a penalty the coefficients grow "
    "without bound. Use a finite C"
)
