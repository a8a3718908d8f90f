"""Smaller problems that lead to the optimum sooner, for dense rows in memory."""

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
    model, rows = problem.model, problem.rows
    if problem.small or problem.count < 20 * STRIDE * model.size or not is_dense_in_memory(problem):
        return theta
    X, target = rows.X[::STRIDE], rows.target[::STRIDE]
    weights = None if rows.weights is None else rows.weights[::STRIDE]
    counted = target if weights is None else target[weights > 0]
    seen = np.bincount(counted, minlength=model.classes) if target.ndim == 1 else counted.sum(axis=0)
    if seen.min() < 3 * model.columns:
        return theta
    sample = replace(
        problem, rows=Rows(model, X, target, weights, rows.centre), count=len(X), entries=X.size,
        l2=problem.l2 / STRIDE, l1=problem.l1 / STRIDE,
    )
    result = minimise(sample, theta, 0.1, 12)
    return theta if result.trouble else result.theta


def in_row_space(problem: Problem, theta: Array, solve: Callable[[Problem, Array], Result]) -> Result:
    """Under L2, W is a combination of the rows. With far more columns than rows, fit that.

    X - centre = L Q' for an orthonormal Q, so a fit to L has the same outputs and penalty.
    """
    model, rows, n = problem.model, problem.rows, problem.count
    if problem.l1 or problem.small or n > min(model.columns / 2, MOST_WIDE_ROWS) or not is_dense_in_memory(problem):
        return solve(problem, theta)
    centre = np.zeros(model.columns) if rows.centre is None else rows.centre
    gram = _grams.of_rows(rows.features, centre)
    if not 0 < gram.diagonal().max() < 1e7 * problem.l2:  # or what rounding takes from it would matter
        return solve(problem, theta)
    factor = Cholesky(gram[None], gram.diagonal()[None] + 1e-12 * problem.l2)
    L, small = np.triu(factor.factors[0]).T, replace(model, columns=n)
    w, b = model.split(theta)
    outputs = np.einsum("ij,jk->ik", rows.X, w) - np.einsum("j,jk->k", centre, w) if w.any() else w[:n]
    reduced = replace(
        problem, model=small, rows=Rows(small, np.ascontiguousarray(L), rows.target, rows.weights, None), entries=L.size,
        dtype=L.dtype, centre=None,
    )
    result = solve(reduced, small.join(factor.solve(outputs, back=False), b))
    w, b = small.split(result.theta)
    w = model.split(rows.combine(factor.solve(w, forward=False)))[0]
    return replace(result, theta=model.join(w, b))
