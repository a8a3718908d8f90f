"""Rough fits to easier problems, whose results are better starts than zero weights."""

from functools import partial

import numpy as np

from .._data.sums import RowSums
from .._objective.penalties import Penalty
from .._types import Array
from . import costs
from .newton import Newton, Settings
from .problem import Problem

ROUGH = Settings(tol=1e-6, max_iter=0)  # These fits stop long before their tol has any effect.


def improved(problem: Problem, theta: Array) -> Array:
    """A warm start stays as it is."""
    return _along_a_path(problem, _from_a_sample(problem, theta))


def _from_a_sample(problem: Problem, theta: Array) -> Array:
    """With many rows to each parameter, a rough fit to some of them is most of the way there."""
    if problem.costs.sample_pays and not problem.model.weights(theta).any():
        fit = partial(_fit_roughly, problem.penalty.times(1 / problem.survey.mass), theta)
        theta = problem.rows.on_sample(costs.SAMPLE_SHARE, fit)
    return theta


def _fit_roughly(penalty_per_weight: Penalty, theta: Array, sample: RowSums) -> Array:
    survey = sample.survey()
    if sample.class_rows().min() < costs.SAMPLE_ROWS_PER_COLUMN * sample.model.columns:
        return theta
    problem = Problem(sample, penalty_per_weight.times(survey.mass), survey)
    # A copy is aligned, which an array that a Dask worker has received may not be.
    newton = Newton(problem, theta.copy(), ROUGH)
    return newton.now.theta if newton.approach(costs.SAMPLE_GAP, costs.SAMPLE_STEPS) else theta


def _along_a_path(problem: Problem, theta: Array) -> Array:
    """Come down to a very weak penalty in stages, each fitted roughly.

    Otherwise the first steps separate the rows with whatever weights come to hand, and then the
    penalty takes hundreds of short steps to trade those for cheaper ones.
    """
    penalty, sizes = problem.penalty, np.sqrt(problem.spreads / problem.survey.mass)
    cold = not problem.model.weights(theta).any()
    if not (cold and penalty.confines and problem.model.loss.saturates):
        return theta
    factor = np.nan_to_num(sizes**2 / penalty.stiffness(sizes), posinf=np.inf).max()
    if not costs.WEAK_PENALTY < factor < np.inf:
        return theta
    newton = Newton(problem, theta, ROUGH)
    separable = costs.SEPARABLE * newton.now.value
    if not newton.approach(costs.STAGE_GAP, costs.TRIAL_STEPS) and newton.now.value < separable:
        newton = Newton(problem.under(penalty.times(factor)), theta, ROUGH)
        while factor > 1:
            newton.approach(costs.STAGE_GAP, costs.STAGE_STEPS)
            factor = max(factor / costs.STAGE_FALL, 1)
            newton.change_penalty(penalty.times(factor))
    return newton.now.theta
