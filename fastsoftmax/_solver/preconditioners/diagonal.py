"""The Hessian's diagonal, after each output's intercept has centred the columns for that output."""

from functools import cached_property

import numpy as np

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

    def _weights_solver(
        self, dtype: FloatType, ridge: Array | float, free: Array | None
    ) -> LinearMap:
        """The inverse for the centred weights, which may overwrite its argument."""
        inverse = (1 / positive(self.variances + ridge)).astype(dtype, copy=False)
        inverse = inverse if free is None else inverse * free
        return lambda r: np.multiply(r, inverse, out=r)

    def solver(self, dtype: FloatType, ridge: Array | float, free: Array | None) -> LinearMap:
        model = self.model
        if isinstance(ridge, np.ndarray):
            ridge = ridge.reshape((-1, model.outputs), order=model.order)
        solve = self._weights_solver(dtype, ridge, None if free is None else model.split(free)[0])
        means = self.means.astype(dtype, copy=False)
        inverse_mass = (model.intercept / self.mass).astype(dtype)

        def apply(r: Array) -> Array:
            z = np.empty_like(r)
            (r_w, r_b), (z_w, z_b) = model.split(r), model.split(z)
            np.subtract(r_w, np.multiply(means, r_b, out=z_w), out=z_w)
            if (solved := solve(z_w)) is not z_w:
                z_w[...] = solved
            z_b[...] = r_b * inverse_mass - np.einsum("jk,jk->k", means, z_w)
            return z

        return apply
