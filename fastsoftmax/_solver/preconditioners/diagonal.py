"""The Hessian's diagonal, after each output's intercept has centred the columns for that output."""

from functools import cached_property, partial

import numpy as np

from ..._algebra import solve_centred_diagonal
from ..._data.sums import Curvature
from ..._types import Array, FloatType
from ..conjugate_gradients import LinearMap
from ..problem import Problem
from .base import positive

LEAST_MASS = 1e-30  # of curvature in an output, whose inverse float32 can still hold
VARIANCE_ROUNDING = 16  # units in the last place of the sum of squares


class Diagonal:
    exact = complete = False

    def __init__(self, problem: Problem, curvature: Curvature) -> None:
        self.model = model = problem.model
        if model.loss.constant_curvature:  # One column of moments then serves every output.
            survey = problem.survey
            sums, squares = survey.sums[:, None], survey.squares[:, None]
            mass = np.array([survey.mass])
        else:
            moments = curvature.moments()
            sums, mass = model.split(moments[: model.size])
            squares = moments[model.size :].reshape(sums.shape, order=model.order)
        self.mass = np.maximum(mass, LEAST_MASS, dtype=float)
        self.means = sums * (model.intercept / self.mass).astype(sums.dtype)
        rounding = VARIANCE_ROUNDING * np.finfo(sums.dtype).eps * squares
        self.variances = np.maximum(squares - sums * self.means, rounding)

    @cached_property
    def diagonal(self) -> Array:
        model = self.model
        variances = np.broadcast_to(self.variances, (model.columns, model.outputs))
        return model.join(variances, np.broadcast_to(self.mass, model.outputs))

    def _inverse_variances(
        self, dtype: FloatType, ridge: Array | float, free: Array | None
    ) -> Array:
        inverse = (1 / positive(self.variances + ridge)).astype(dtype, copy=False)
        return inverse if free is None else inverse * free

    def _weights_solver(
        self, dtype: FloatType, ridge: Array | float, free: Array | None
    ) -> LinearMap | None:
        """The inverse for the centred weights, if not diagonal. It may overwrite its argument."""
        return None

    def solver(self, dtype: FloatType, ridge: Array | float, free: Array | None) -> LinearMap:
        model, shape = self.model, (self.model.columns, self.model.outputs)
        if isinstance(ridge, np.ndarray):
            ridge = ridge.reshape(shape, order=model.order)
        free = None if free is None else model.split(free)[0]
        means = self.means.astype(dtype, copy=False)
        inverse_mass = np.broadcast_to(model.intercept / self.mass, model.outputs).astype(dtype)
        if (solve := self._weights_solver(dtype, ridge, free)) is None:
            inverse = self._inverse_variances(dtype, ridge, free)
            means, inverse = (
                np.broadcast_to(a, shape).ravel(model.order) for a in (means, inverse)
            )
            return partial(solve_centred_diagonal, means, inverse, inverse_mass, model.fortran)

        def apply(r: Array) -> Array:
            z = np.empty_like(r)
            (r_w, r_b), (z_w, z_b) = model.split(r), model.split(z)
            np.subtract(r_w, np.multiply(means, r_b, out=z_w), out=z_w)
            z_w[...] = solve(z_w)
            z_b[...] = r_b * inverse_mass - np.einsum("jk,jk->k", means, z_w)
            return z

        return apply
