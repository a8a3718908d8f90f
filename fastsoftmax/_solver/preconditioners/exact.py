"""The whole Hessian, in float64."""

import numpy as np

from ... import _grams
from ..._types import Array, FloatType
from ..conjugate_gradients import LinearMap
from ..curvature import Whole
from ..problem import Problem
from .base import factor
from .blocks import Blocks


class Exact:
    exact = complete = True

    def __init__(self, problem: Problem, point: Array) -> None:
        self.model = model = problem.model
        point = point.astype(float, copy=False)
        if problem.costs.hessian_is_a_gram:
            self.matrix = _from_gram(problem, point)
        else:
            shape = model.columns, model.classes, model.outputs, model.fortran
            self.matrix = _grams.unpack_hessian(problem.rows.hessian(point), *shape)
        # The factor eliminates the intercepts itself, so these two need only be rough.
        self.diagonal, self.means = self.matrix.diagonal(), problem.means[:, None]
        self.mass = self.diagonal[-model.outputs :]

    def blend(self, earlier: "Exact", damping: Array) -> None:
        """Become the mean of the two, which knows the walls of both, with more on its diagonal."""
        self.matrix += earlier.matrix
        self.matrix /= 2
        self.matrix[np.diag_indices(len(damping))] += damping

    def with_ridge(self, ridge: Array | float) -> Array:
        """The matrix's diagonal, with `ridge` added for the weights."""
        diagonal = self.diagonal.copy()
        diagonal[: -self.model.outputs] += ridge
        return diagonal

    def solver(self, dtype: FloatType, ridge: Array | float, free: Array | None) -> LinearMap:
        free = np.ones(self.model.size, bool) if free is None else free.copy()
        free[-self.model.outputs :] = self.model.intercept
        factors = factor(self.matrix[None], self.with_ridge(ridge)[None], free[None])
        return lambda r: factors.solve(r[:, None])[:, 0].astype(dtype, copy=False)


def _from_gram(problem: Problem, point: Array) -> Array:
    """One output's Hessian, from the Gram matrix of its centred columns."""
    blocks = Blocks(problem, Whole(problem, point), None, problem.survey.rows, np.float64, seed=0)
    mean = np.append(blocks.means, 1)
    matrix = blocks.mass * mean[:, None] * mean
    matrix[:-1, :-1] += np.triu(blocks.grams[0]) + np.triu(blocks.grams[0], 1).T
    return matrix
