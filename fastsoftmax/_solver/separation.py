"""Whether a likelihood without a penalty has an optimum.

It has none exactly when some direction, a ray, raises a row's margin and lowers none. Once Newton's
method has settled, a ray can only lie where the likelihood has almost no curvature left. So the
flat part of the parameters is tried as a ray. If that fails, the rest of the parameters may be what
spoils it, and a fit to levelled labels, which has the same rays, takes that rest away.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._algebra import Cholesky, dot
from .._types import Array
from .conjugate_gradients import conjugate_gradients
from .newton import Newton
from .preconditioners.exact import Exact
from .problem import Iterate, Problem
from .scales import typical_sizes

# Newton's step gains about the curvature of the margins that a ray raises. So the test waits for a
# gain below SPENT_GAIN, and calls a curvature flat if it is below a multiple of the gain, or FLAT.
# The unit is the weight of an average row.
SPENT_GAIN, CURVATURE_PER_GAIN, FLAT = 1e-9, 1e3, 1e-5
# Directions that only lighter rows than this feel can all look flat, and so hide a ray among them.
LIGHT_ROW = 1e-3
# Each solve shrinks the other directions by the forcing, or by FLAT over their curvature.
FORCING, SOLVES = 1e-3, 4
# A row with a cell this many times the typical size has much curvature even at a tiny probability.
# Stretching the parameters takes that away. Its part in them is tiny, and needs twice the solves.
OUTLYING, STRETCH = 1e4, 4
# A random vector's flat part must move the outputs by this share of what one parameter does.
# Less is what remains of the other directions, or comes from dependent columns.
LEAST_EFFECT = 1e-6
FADED = 100  # Nor is a direction suspect unless it has lost this factor of its curvature at zero.
# A ray is tested by going this many times the parameters' own size along it, and back.
RAY_LENGTH = 1e5
RAY_CONTRAST = 1e3  # Going back must cost this many times what going forward may.
USUAL = 100  # times the typical size. Rows within this cannot make that contrast out of rounding.
VALUE_NOISE = 1e-9  # of the objective, so far out
LARGEST_START = 100.0  # of a levelled fit, whose ray test needs the digits that a larger one loses
MOST_ROUNDS, MOST_STEPS = 5, 100  # Two rounds of twenty steps are usual; these end a hopeless case.


@dataclass(frozen=True)
class Existence:
    """If the search cannot decide, there is neither proof nor a ray."""

    proved: bool = False
    ray: Array | None = None


class FlatDirections:
    """Those of the likelihood at the point where a solve has settled."""

    def __init__(self, newton: Newton) -> None:
        self.problem, self.at, self.ladder = newton.problem, newton.now, newton.ladder
        model, survey = self.problem.model, self.problem.survey
        self.typical = typical_inputs(self.problem)
        self.curvature = max(CURVATURE_PER_GAIN * newton.direction.gain, FLAT)
        self.damping = self.curvature * self.typical**2
        self.point, self.solves, preconditioner = self.at.theta, SOLVES, self.ladder.current
        if (survey.squares > (OUTLYING * model.split(self.typical)[0][:, 0]) ** 2).any():
            self.point, self.solves = STRETCH * self.at.theta, 2 * SOLVES
            preconditioner = self.ladder.rungs[0].build(self.point)
        self.inverse = preconditioner.solver(np.float64, model.weights(self.damping), None)

    def part_of(self, vector: Array) -> Array:
        problem, theta = self.problem, self.point
        for _ in range(self.solves):
            curved = conjugate_gradients(
                lambda v: problem.product(theta, v) + self.damping * v,
                lambda r: problem.recentre(self.inverse(r)),
                problem.product(theta, vector),
                FORCING,
                self.ladder.patience(),
            )
            vector = vector - curved.x
        return vector

    def any_move_the_outputs(self) -> bool:
        problem, model = _without_far_rows(self.problem, self.typical, power=2), self.problem.model
        norms = model.by_column(problem.spreads, problem.survey.mass if model.intercept else 0)
        vector = np.random.default_rng(problem.seed).standard_normal(model.size)
        vector = problem.recentre(np.where(norms > 0, vector / np.sqrt(norms), 0))
        flat = self.part_of(vector)
        # At zero, every output of every row has a curvature of about 1 / classes.
        at_zero = dot(flat, problem.product(0 * flat, flat))
        here = dot(flat, self.problem.product(self.point, flat))
        return not at_zero < max(LEAST_EFFECT / model.classes, FADED * here)


def _size(vector: Array, typical: Array) -> float:
    """The most that one parameter adds to a typical row's output."""
    return float((abs(vector) * typical).max())


def typical_inputs(problem: Problem) -> Array:
    """What each parameter is multiplied by in a typical row. It takes a pass over the rows."""
    return problem.model.by_column(typical_sizes(problem, np.arange(problem.model.columns)), 1)


def _without_far_rows(problem: Problem, typical: Array, power: int) -> Problem:
    """A far row magnifies any direction's rounding, so here it weighs only as a usual one would.

    `power` is that with which the quantity to be measured grows with a row's length.
    """
    limits = USUAL * problem.model.split(typical)[0][:, 0]
    if not len(columns := np.flatnonzero(problem.survey.squares > limits**2)):
        return problem
    rows = problem.rows.discounted(columns, limits[columns], power)
    return replace(problem, rows=rows, survey=rows.survey())


def is_ray(problem: Problem, at: Iterate, direction: Array, typical: Array) -> bool:
    """Whether no row loses far along it, and some row loses much the other way.

    Lengths are in a typical row's outputs, so that one far row cannot pass for a ray.
    """
    length = np.divide(RAY_LENGTH * (1 + _size(at.theta, typical)), _size(direction, typical))
    allowed = max(problem.survey.lightest, VALUE_NOISE * at.value)
    if not problem.evaluate(at.theta + length * direction).value <= at.value + allowed:
        return False
    near = _without_far_rows(problem, typical, power=1)
    cost = near.evaluate(at.theta - length * direction).value - near.evaluate(at.theta).value
    return bool(cost > RAY_CONTRAST * allowed)


def is_ready(newton: Newton) -> bool:
    """Whether a solve has gone far enough to be examined. Its first step is only a rough one."""
    spent = newton.direction.solved and newton.direction.gain < SPENT_GAIN and len(newton.curve) > 1
    return spent or newton.stalls > 1 or newton.separates_completely


def _is_curved_everywhere(newton: Newton) -> bool:
    """A quick proof, where the whole Hessian is at hand, that no direction is flat.

    A column's sum of squares bounds every cell, so this needs no typical sizes.
    """
    problem, model, hessian = newton.problem, newton.problem.model, newton.ladder.current
    if not (isinstance(hessian, Exact) and newton.direction.solved):
        return False
    hessian = hessian if newton.ladder.fresh else Exact(problem, newton.last.theta)
    survey, gain = problem.survey, newton.direction.gain
    flat = max(FLAT, CURVATURE_PER_GAIN * gain) / min(survey.lightest, 1)
    free = model.by_column(np.ones(model.columns, bool), model.intercept)
    for part in model.split(free) if model.ignores_shift else ():
        part[..., 0] = False  # A ray can always leave one class as it is.
    diagonal = hessian.diagonal - flat * model.by_column(survey.squares, survey.mass)
    return not Cholesky(hessian.matrix[None], diagonal[None], free[None]).failed[0]


def examine(newton: Newton) -> Existence:
    if _is_curved_everywhere(newton):
        return Existence(proved=True)
    too_light = newton.problem.survey.lightest < LIGHT_ROW
    for _ in range(MOST_ROUNDS):
        if newton.separates_completely:
            return Existence(ray=newton.now.theta)
        flat = FlatDirections(newton)
        ray = flat.part_of(newton.now.theta)
        if is_ray(newton.problem, newton.now, ray, flat.typical):
            return Existence(ray=ray)
        if not too_light and not flat.any_move_the_outputs():
            return Existence(proved=True)
        too_light = False  # Levelled rows have equal weights.
        rows = newton.problem.rows.levelled(newton.now.theta, flat.curvature)
        problem = replace(newton.problem, rows=rows, survey=rows.survey())
        ray *= LARGEST_START / max(_size(ray, flat.typical), LARGEST_START)
        newton = Newton(problem, ray, replace(newton.settings, report=None))
        for _ in range(MOST_STEPS):
            newton.advance()
            if is_ready(newton):
                break
        else:
            break
    return Existence()
