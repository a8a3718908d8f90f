"""A search along a direction that uses slopes as well as values.

A far row's loss is below the objective's rounding long before its curvature stops mattering, and
then only the slope tells which way is down. The objective is convex, so a point where the slope is
still negative is lower than the start whatever the values say.
"""

import math
from typing import NamedTuple

import numpy as np

from .._algebra import dot
from .._types import Array, FloatType
from . import costs
from .problem import Iterate, Problem

SUFFICIENT = 1e-4  # Armijo's share of the promised decrease
FLATTENED = 0.9  # Wolfe's share: a point whose slope is steeper than this has hardly moved.
# Where values are too noisy to tell, a slope up to this share of the first one is accepted. On a
# parabola, that is a decrease of at least three quarters of the best.
OVERSHOOT = 0.5
# What rounding can add to the objective, relative to it, when outputs are sums that cancel.
VALUE_NOISE = {np.float32: 1e-5, np.float64: 1e-9}
# A step that promises less than this share of the objective is lost in the rounding of slopes too.
# It still mends a rare class or a far row, so it is taken unless the objective visibly rises.
UNSEEN_GAIN, UNSEEN_RISE = 1e-17, 1e-13
MOST_TRIALS = 40  # Each at least halves the bracket, or goes straight to a far row's kink.


class Sample(NamedTuple):
    length: float
    at: Iterate
    slope: float


def _slope(problem: Problem, at: Iterate, step: Array) -> float:
    weights = problem.model.weights
    return dot(at.gradient, step) + problem.penalty.slope(weights(at.theta), weights(step))


def search(problem: Problem, start: Iterate, step: Array, dtype: FloatType) -> Iterate:
    """A lower point along the step, or else the start."""
    low = first = Sample(0.0, start, _slope(problem, start, step))
    noise, length, high = VALUE_NOISE[start.dtype] * abs(start.value), 1.0, first
    if -first.slope < UNSEEN_GAIN * start.value:
        at = problem.evaluate(start.theta + step, dtype)
        if at.value <= start.value + (UNSEEN_RISE * start.value if first.slope < 0 else noise):
            return at
    elif -first.slope > 2 * costs.BOLD_SLOPE * start.value:  # Less than half of it can be right.
        length = costs.BOLD_SLOPE * start.value / -first.slope
    for _ in range(MOST_TRIALS if first.slope < 0 else 0):
        at = problem.evaluate(start.theta + (step if length == 1 else length * step), dtype)
        slope, rise = -_slope(problem, at, -step), at.value - start.value
        levelled = slope <= -OVERSHOOT * first.slope and rise <= noise
        if not (levelled or rise < SUFFICIENT * length * first.slope - noise):
            high = Sample(length, at, slope)
        elif length == 1:
            return _extend(problem, at, step, first.slope) if slope < 0 else at
        elif slope >= FLATTENED * first.slope or high is first:
            return at
        else:
            low = Sample(length, at, slope)
        length = _between(low, high)
        if not low.length < length < high.length:
            break
    return low.at


def _between(low: Sample, high: Sample) -> float:
    """A guess at the minimum, from the values and slopes on both sides of it."""
    width, turn = high.length - low.length, high.slope - low.slope
    # The two tangents cross at this share of the way back from `high`. On a parabola it is half.
    excess = high.at.value - low.at.value - low.slope * width
    back = excess / (turn * width) if turn * width > 0 else math.nan
    if not 0 < back < 1:  # The values overflowed, or are all rounding.
        return low.length + width * costs.BLIND_SHRINK
    if abs(back - 0.5) < costs.PARABOLIC and not low.length:
        return low.length + width * -low.slope / turn
    if abs(back - 0.5) < costs.TRUE_PARABOLA and low.length < costs.BLIND_SHRINK * high.length:
        return math.sqrt(low.length * high.length)  # The parabola starts at an unknown distance.
    # A row that turns against the step makes a wall, which is exponential at its foot.
    foot = 1 + back * math.log(-low.slope / turn)
    return low.length + width * (foot if back < 0.5 and costs.BLIND_SHRINK < foot < 1 else 1 - back)


def _extend(problem: Problem, at: Iterate, step: Array, first_slope: float) -> Iterate:
    """Double a step that ended on a steep slope, for as long as the objective falls.

    Newton's method would crawl down the exponential tail of a loss, by a factor of e a step.
    """
    weights, step = problem.model.weights, step.copy()
    weights(step)[:] = problem.penalty.onward(weights(at.theta), weights(step))
    if _slope(problem, at, step) > costs.STEEP * first_slope:
        return at
    # Far from the optimum, a very long step leaves rows too confident, and later ones pay for it.
    far = -first_slope > costs.FAR_GAP * at.value
    for _ in range(1 if far else costs.MOST_DOUBLINGS):
        further = problem.evaluate(at.theta + step, at.dtype)
        noise = VALUE_NOISE[at.dtype] * abs(at.value)
        if not (_slope(problem, further, step) < 0 and further.value <= at.value + noise):
            return further if further.value < at.value - noise else at
        at, step = further, 2 * step
    return at
