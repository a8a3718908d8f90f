"""One Gram matrix for each output, from a sample of the rows, over all columns or a few."""

import numpy as np

from ..._data.sums import Curvature, GramRequest
from ..._types import Array, FloatType
from ..conjugate_gradients import LinearMap
from ..problem import Problem
from .base import factor
from .diagonal import Diagonal

EVERY_ROW = 1e300  # a rate at which any row with curvature is drawn
SPARE_ROWS = 2  # Systematic sampling can draw one more than expected, and rounding another.
# A sample can miss the few rows that carry a column, so the diagonal is at least this share of
# that of all rows.
LEAST_SAMPLED_SHARE = 0.5


class Blocks(Diagonal):
    """Columns outside `columns`, if that is given, keep their diagonal."""

    def __init__(
        self,
        problem: Problem,
        curvature: Curvature,
        columns: Array | None,
        drawn: int,
        dtype: FloatType,
        seed: int,
    ) -> None:
        super().__init__(problem, curvature)
        self.columns, everything = columns, drawn >= problem.survey.rows
        rates = np.full(len(self.mass), EVERY_ROW) if everything else drawn / self.mass
        means = self.means if columns is None else self.means[columns]
        request = GramRequest(columns, means, rates, drawn + SPARE_ROWS, seed, dtype)
        self.grams = curvature.grams(request)
        one_block = self.model.loss.constant_curvature or self.model.outputs == 1
        self.complete = one_block and everything and columns is None
        self.exact = self.complete and dtype == np.float64

    def _weights_solver(
        self, dtype: FloatType, ridge: Array | float, free: Array | None
    ) -> LinearMap:
        own = slice(None) if self.columns is None else self.columns
        least = LEAST_SAMPLED_SHARE * self.variances[own].T
        diagonals = np.maximum(self.grams.diagonal(0, 1, 2), least, dtype=float)
        diagonals += ridge[own].T[: len(diagonals)] if isinstance(ridge, np.ndarray) else ridge
        factors = factor(self.grams, diagonals, None if free is None else free[own].T)
        if self.columns is None:
            return factors.solve
        inverse = self._inverse_variances(dtype, ridge, free)

        def solve(r: Array) -> Array:
            solved = factors.solve(r[own])
            z = np.multiply(r, inverse, out=r)
            z[own] = solved
            return z

        return solve
