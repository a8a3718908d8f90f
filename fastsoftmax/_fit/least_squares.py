"""Ridge regression on the rows' labels: one linear system, solved tightly."""

import numpy as np
from scipy import linalg

from .directions import conjugate_gradients
from .model import Array
from .newton import Result
from .preconditioners import Preconditioner
from .problem import Problem
from .rows import Rows

DUAL_ROWS = 8000
DUAL_COLUMNS = 1024  # that are centred at once


def solve_least_squares(problem: Problem, priors: Array) -> Result:
    model, rows = problem.model, problem.rows
    theta = np.zeros(model.size)
    theta[-model.outputs :] = priors * model.intercept
    wide = problem.count < min(model.columns, DUAL_ROWS)
    if wide and isinstance(rows, Rows) and isinstance(rows.X, np.ndarray):
        theta = dual(rows, problem, priors)
        return Result(theta, [problem.evaluate(theta, np.float64)[0]])

    preconditioner = Preconditioner(problem)
    value, gradient = problem.evaluate(theta, np.float64)
    residual, solved = -gradient, False
    for _ in range(3):
        preconditioner.update(theta)
        step, products, solved = conjugate_gradients(
            lambda v: problem.product(theta, v), preconditioner.solver(float), residual, 1e-8,
            min(preconditioner.patience(), 5000),
        )
        preconditioner.charge(products)
        value += float(step @ (gradient - residual)) / 2
        theta, gradient = theta + step, -residual
        if solved:
            break
    return Result(theta, [value], None if solved else "X is too badly conditioned; lower C")


def dual(rows: Rows, problem: Problem, priors: Array) -> Array:
    """With more columns than rows, W = X' A for an A that solves a system of the rows' size."""
    model, d, X = problem.model, problem.model.columns, rows.X
    shift = problem.survey[:d] / problem.survey[d] * model.intercept
    mean = shift if rows.centre is None else shift + rows.centre
    root = np.sqrt(np.ones(len(X)) if rows.weights is None else rows.weights)[:, None]
    y = rows.target if rows.target.ndim == 2 else np.eye(model.classes)[rows.target]
    parts = [slice(j, j + DUAL_COLUMNS) for j in range(0, d, DUAL_COLUMNS)]
    kernel = np.zeros((len(X), len(X)))
    for part in parts:
        block = X[:, part] - mean[part]
        kernel += block @ block.T
    kernel *= root * root.T
    kernel.flat[:: len(X) + 1] += max(problem.l2, 1e-13 * kernel.trace(), 1e-300)
    a = root * linalg.cho_solve(linalg.cho_factor(kernel), root * (y - priors * model.intercept))
    w = np.concatenate([(X[:, part] - mean[part]).T @ a for part in parts])
    return model.join(w, priors * model.intercept - shift @ w)
