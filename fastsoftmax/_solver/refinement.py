"""Newton's equations, solved until what is left of them is rounding.

Where columns are dependent, part of the gradient's rounding lies in directions without curvature.
No step can cancel that part, and conjugate gradients go astray once it is all that they see. So
they stop there, and the rest is solved with a trace of damping, under which every direction has
some curvature. Damping from the start would hide the directions that are only nearly dependent.
"""

import numpy as np

from .._algebra import dot
from .._types import Array
from . import costs
from .conjugate_gradients import LinearMap, Solution, conjugate_gradients
from .preconditioners.base import JITTER, positive
from .preconditioners.ladder import Ladder
from .problem import Problem

USUAL_ROUNDING = 0.01  # of the slack, which is a bound


def solve_to_rounding(
    problem: Problem,
    ladder: Ladder,
    theta: Array,
    inverse: LinearMap,
    residual: Array,
    forcing: float,
    slack: Array,
) -> Solution:
    """Solve H x = residual at theta. Entries whose `slack` is infinite take no part."""
    model, floor, free = problem.model, costs.SPARE * slack, slack < np.inf
    curvatures = positive(
        ladder.current.diagonal.astype(float) + problem.padded(problem.penalty.ridge)
    )
    shares = [part / part.sum(axis=-1, keepdims=True) for part in model.split(curvatures)]
    balanced = slice(0 if problem.penalty.smooth else 1, 2 if model.ignores_shift else 0)

    def balance(r: Array) -> Array:
        for part, share in zip(model.split(r)[balanced], shares[balanced], strict=True):
            part -= share * part.sum(axis=-1, keepdims=True)
        return r

    def precondition(r: Array) -> Array:
        # A sum over the classes is rounding too, and mostly that of the heaviest classes.
        return inverse(balance(r))

    signs = np.random.default_rng(problem.seed).choice([-1.0, 1.0], len(slack))
    noise = np.where(free, USUAL_ROUNDING * signs * slack, 0)
    noise_size = dot(noise, precondition(noise))
    first = conjugate_gradients(
        lambda v: problem.product(theta, v),
        precondition,
        residual,
        forcing,
        ladder.patience(),
        floor,
        noise_size,
    )
    if not first.solved or first.size > noise_size or (abs(residual) <= floor).all():
        return first
    damping = JITTER * curvatures
    second = conjugate_gradients(
        lambda v: problem.product(theta, v) + balance(damping * v),
        precondition,
        residual,
        forcing,
        ladder.patience(),
        floor,
    )
    return first._replace(
        x=first.x + second.x, products=first.products + second.products, solved=second.solved
    )
