"""Values of C: those that users give, and the default ones, which follow the scale of X."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_array

from .._solver.newton import Settings
from .._solver.problem import Problem
from .._solver.reductions import free_columns_alone
from .._types import Array

# The penalty is measured against the columns' sums of squares, so that a grid is the same for any
# unit of X, and for weights as for copies of rows. It starts where the weights are next to 0:
# under L2, at this many times the widest column's squares, or this share of all the columns'.
STRONGEST_RIDGE, STRONGEST_SHARE = 10, 0.1
# It ends about where embeddings and text overfit: at this share of the squares of as many typical
# columns, or under L1 at this share of the summed lengths of the rows that those would give.
WEAKEST_RIDGE, WEAKEST_LASSO = 3e-7, 1e-5
LEAST_RANGE = 100  # In any case it ends no less than this factor from its start.
VARYING = 1e-12  # A column whose spread is a smaller share of its squares is constant.
CLEARANCE = 1e-6  # Under L1 it starts this far short of the first weight, to allow for rounding.


def given(Cs: Any) -> Array | None:
    """The checked values, or None if `Cs` only says how many."""
    if isinstance(Cs, Integral) and not isinstance(Cs, bool) and int(Cs) >= 1:
        return None
    if np.ndim(Cs) != 1 or not len(Cs):
        raise ValueError(f"Cs must be a count of at least 1, or a list of values; got {Cs!r}")
    values = check_array(Cs, dtype=np.float64, ensure_2d=False, ensure_all_finite=False, copy=True)
    if not (values > 0).all():
        raise ValueError(f"Cs must all be above 0; got {values[~(values > 0)][0]}")
    return values


def default(count: int, problem: Problem, start: Array, settings: Settings) -> Array:
    """So many rising values, for a problem whose penalty is that of C = 1.

    `start` must be the best model without weights.
    """
    penalty, survey, factors = problem.penalty, problem.survey, problem.factors
    counted = (factors > 0) & (problem.spreads > VARYING * survey.squares)
    if not (counted.any() and penalty.confines and problem.model.classes > 1):  # Any C will do.
        return np.geomspace(1 / LEAST_RANGE, 1, count)
    spreads, factors = problem.spreads[counted], factors[counted]
    squares = spreads / factors
    strongest = max(STRONGEST_RIDGE * squares.max(), STRONGEST_SHARE * squares.sum())
    lengths = np.median(np.sqrt(spreads * len(spreads) * survey.mass) / factors)
    first = (penalty.l1 + penalty.l2) / strongest
    last = penalty.l2 / (WEAKEST_RIDGE * np.median(squares) * len(squares))
    last += penalty.l1 / (WEAKEST_LASSO * lengths)
    if penalty.l1:
        if len(penalty.free_columns):
            start = free_columns_alone(problem, settings).theta
        gradient = problem.model.split(problem.rows.gradient(start)[1])[0]
        pull = (abs(gradient[counted]).max(axis=1) / factors).max()
        first = penalty.l1 / pull * (1 - CLEARANCE) if pull > VARYING * lengths else first
    return np.geomspace(first, max(last, LEAST_RANGE * first), count)
