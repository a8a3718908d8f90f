"""Smaller problems that lead to the optimum sooner, for dense rows in memory."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack, solve_triangular

from .. import _grams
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
    if not 0 < gram.diagonal().max() < 1e8 * problem.l2:  # or what rounding takes from it would matter
        return solve(problem, theta)
    factor, order, rank, _ = lapack.dpstrf(gram.T, lower=True, overwrite_a=True)
    factor, order = np.tril(factor[:, :rank]), order - 1
    L, basis = factor[order.argsort()], order[:rank]
    small = replace(model, columns=rank)
    w, b = model.split(theta)
    start = solve_triangular(factor[:rank], (rows.X @ w - centre @ w)[basis], lower=True) if w.any() else w[:rank]
    reduced = replace(
        problem, model=small, rows=Rows(small, L, rows.target, rows.weights, None), entries=L.size,
        dtype=L.dtype, centre=None,
    )
    result = solve(reduced, small.join(start, b))
    w, b = small.split(result.theta)
    combination = np.zeros((n, model.outputs))
    combination[basis] = solve_triangular(factor[:rank], w, lower=True, trans="T")
    return replace(result, theta=model.join(model.split(rows.combine(combination))[0], b))
