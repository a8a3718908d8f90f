"""Ridge regression on the rows' labels: one linear system, solved tightly."""

from functools import partial

import numpy as np

from .. import _grams
from .._algebra import Cholesky, dot
from .directions import conjugate_gradients
from .model import Array
from .newton import Result
from .preconditioners import Preconditioner
from .problem import Problem
from .shortcuts import is_dense_in_memory

DUAL_ROWS = 8000


def solve_least_squares(problem: Problem, priors: Array) -> Result:
    model = problem.model
    theta = np.zeros(model.size)
    theta[-model.outputs :] = priors * model.intercept
    if problem.count < min(model.columns, DUAL_ROWS) and is_dense_in_memory(problem):
        theta = dual(problem, priors)
        return Result(theta, [problem.evaluate(theta, np.float64)[0]])

    preconditioner = Preconditioner(problem)
    value, gradient = problem.evaluate(theta, np.float64)
    residual, solved = -gradient, False
    for _ in range(3):
        preconditioner.update(theta)
        step, products, solved = conjugate_gradients(
            partial(problem.product, theta),
            preconditioner.solver(float),
            residual,
            1e-8,
            min(preconditioner.patience(), 5000),
        )
        preconditioner.charge(products)
        value += dot(step, gradient - residual) / 2
        theta, gradient = theta + step, -residual
        if solved:
            break
    return Result(theta, [value], None if solved else "X is too badly conditioned; lower C")


def dual(problem: Problem, priors: Array) -> Array:
    """With more columns than rows, W = X' A for an A that solves a system of the rows' size."""
    model, rows, d, n = problem.model, problem.rows, problem.model.columns, problem.count
    shift = problem.survey[:d] / problem.survey[d] * model.intercept
    root = np.sqrt(np.ones(n) if rows.weights is None else rows.weights)[:, None]
    y = rows.target if rows.target.ndim == 2 else rows.target[:, None] == np.arange(model.classes)
    gram = _grams.of_rows(rows.features, shift if rows.centre is None else shift + rows.centre)
    if rows.weights is not None:
        gram *= root * root.T
    factor = Cholesky(gram[None], gram.diagonal()[None] + max(problem.l2, 1e-300))
    w, total = model.split(rows.combine(root * factor.solve(root * (y - priors * model.intercept))))
    w -= np.outer(shift, total)
    return model.join(w, priors * model.intercept - np.einsum("j,jk->k", shift, w))
