"""Smaller problems that lead to the optimum sooner, for dense rows."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .. import _grams
from .._algebra import Cholesky
from .model import Array
from .newton import Result, minimise
from .problem import Problem
from .rows import Rows

STRIDE = 13  # a prime, so that it is unlikely to keep step with the order of the rows
MOST_WIDE_ROWS = 4000


def is_dense_in_memory(problem: Problem) -> bool:
    return isinstance(problem.rows, Rows) and not problem.sparse


def start_from_a_sample(problem: Problem, theta: Array) -> Array:
    """With many rows to each parameter, a rough fit to some of them is most of the way there."""
    if problem.small or problem.sparse or problem.count < 20 * STRIDE * problem.model.size:
        return theta
    return problem.rows.on_largest_part(fit_sample, theta, problem.count, problem.l2, problem.l1)


def fit_sample(rows: Rows, theta: Array, count: int, l2: float, l1: float) -> Array:
    """`rows` are some or all of the `count` rows that the penalties are meant for."""
    model, every = rows.model, slice(None, None, max(1, len(rows.target) * STRIDE // count))
    X, target = rows.X[every], rows.target[every]
    weights = None if rows.weights is None else rows.weights[every]
    counted = target if weights is None else target[weights > 0]
    seen = (
        np.bincount(counted, minlength=model.classes) if target.ndim == 1 else counted.sum(axis=0)
    )
    if seen.min() < 3 * model.columns:
        return theta
    sample, share = Rows(model, X, target, weights, rows.centre), len(X) / count
    problem = Problem(
        model, sample, len(X), X.size, False, X.dtype, rows.centre, l2 * share, l1 * share
    )
    result = minimise(problem, theta.copy(), 0.03, 12)  # off the network, it may be misaligned
    return theta if result.trouble else result.theta


def in_row_space(
    problem: Problem, theta: Array, solve: Callable[[Problem, Array], Result]
) -> Result:
    """Under L2, W is a combination of the rows. With far more columns than rows, fit that.

    X - centre = L Q' for an orthonormal Q, so a fit to L has the same outputs and penalty.
    """
    model, rows, n = problem.model, problem.rows, problem.count
    if (
        problem.l1
        or problem.small
        or n > min(model.columns / 2, MOST_WIDE_ROWS)
        or not is_dense_in_memory(problem)
    ):
        return solve(problem, theta)
    centre = np.zeros(model.columns) if rows.centre is None else rows.centre
    gram = _grams.of_rows(rows.features, centre)
    if (
        not 0 < gram.diagonal().max() < 1e7 * problem.l2
    ):  # or what rounding takes from it would matter
        return solve(problem, theta)
    factor = Cholesky(gram[None], gram.diagonal()[None] + 1e-12 * problem.l2)
    L, small = np.triu(factor.factors[0]).T, replace(model, columns=n)
    w, b = model.split(theta)
    outputs = (
        np.einsum("ij,jk->ik", rows.X, w) - np.einsum("j,jk->k", centre, w) if w.any() else w[:n]
    )
    reduced = replace(
        problem,
        model=small,
        rows=Rows(small, np.ascontiguousarray(L), rows.target, rows.weights, None),
        entries=L.size,
        dtype=L.dtype,
        centre=None,
    )
    result = solve(reduced, small.join(factor.solve(outputs, back=False), b))
    w, b = small.split(result.theta)
    w = model.split(rows.combine(factor.solve(w, forward=False)))[0]
    return replace(result, theta=model.join(w, b))
