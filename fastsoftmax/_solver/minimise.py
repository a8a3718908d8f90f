"""One solve from start to end, and what it has to say for itself."""

from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Protocol

from .._objective.penalties import Penalty
from .._types import Array
from . import costs, starts
from .newton import Experience, Newton, Settings
from .problem import Problem
from .proof import MOST_STALLS, Proof
from .separation import Existence, examine, is_ready

# Without a penalty, the gradient's rounding could hide a row with less curvature than this.
HIDDEN_CURVATURE = 1e-9


class Ending(Enum):
    OPTIMAL = auto()
    SEPARATED = auto()
    OUT_OF_STEPS = auto()
    ROUNDING = auto()
    FAR_CELLS = auto()
    FAR_FROM_ZERO = auto()
    UNDECIDED = auto()  # whether there is an optimum


@dataclass(frozen=True)
class Result:
    theta: Array
    value: float
    gap: float  # The optimum is at most this far below the value.
    curve: list[float]  # the objective after each step
    ending: Ending
    heading: Array | None = None  # where the parameters were still going, if they had not arrived


class Solver(Protocol):
    """It belongs to some rows, and may keep what one solve has learnt for the next."""

    def solve(self, penalty: Penalty, theta: Array, settings: Settings) -> Result: ...


def carried_on(inner: Solver, penalty: Penalty, first: Result, settings: Settings) -> Result:
    """Go on from a result, with the steps that it left."""
    steps = settings.max_iter - len(first.curve)
    second = inner.solve(penalty, first.theta, replace(settings, max_iter=steps))
    return replace(second, curve=first.curve + second.curve)


class Minimiser:
    """The innermost `Solver`."""

    def __init__(self, problem: Problem, experience: Experience | None = None) -> None:
        self.problem, self.experience = problem, experience

    def solve(self, penalty: Penalty, theta: Array, settings: Settings) -> Result:
        problem = self.problem.under(penalty)
        newton = Newton(problem, starts.improved(problem, theta), settings, self.experience)
        result = (_roughly if settings.rough else minimise)(newton)
        self.experience = Experience(newton.ladder, newton.first_gain)
        return result


def _roughly(newton: Newton) -> Result:
    newton.approach(costs.STAGE_GAP, min(costs.ROUGH_STEPS, newton.settings.max_iter))
    now = newton.now
    return Result(now.theta, now.value, now.value, newton.curve, Ending.OUT_OF_STEPS)


def minimise(newton: Newton) -> Result:
    """Bring the objective within `tol` (relative), and probabilities within its square root."""
    problem, settings = newton.problem, newton.settings
    proof, ending = Proof(newton), Ending.OUT_OF_STEPS
    existence = Existence(proved=True) if problem.surely_has_optimum else None
    for _ in range(settings.max_iter):
        newton.advance()
        proof.attempt()
        existence = existence or _existence(newton, proof)
        if existence and existence.ray is not None:
            proof.last_attempt()
            return _result(newton, proof, Ending.SEPARATED, existence.ray)
        if existence and proof.is_complete():
            ending = Ending.OPTIMAL
            break
        if newton.stalls >= MOST_STALLS:
            ending = Ending.ROUNDING
            break
    proof.last_attempt()
    if ending is Ending.ROUNDING and proof.is_complete():
        ending = Ending.OPTIMAL
    if ending is Ending.OPTIMAL and not (existence and existence.proved):
        ending = Ending.UNDECIDED
    return _result(
        newton, proof, ending, None if ending is Ending.OPTIMAL else newton.direction.step
    )


def _existence(newton: Newton, proof: Proof) -> Existence | None:
    """None while it is too early to tell."""
    if proof.holds and newton.problem.rows.least_curvature(newton.now.theta) > HIDDEN_CURVATURE:
        return Existence(proved=True)
    suspect = proof.holds or proof.failures or newton.separates_completely
    return examine(newton) if suspect and is_ready(newton) else None


def _result(newton: Newton, proof: Proof, ending: Ending, heading: Array | None) -> Result:
    return Result(newton.now.theta, newton.now.value, proof.gap, newton.curve, ending, heading)
