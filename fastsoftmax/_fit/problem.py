"""The penalised objective over some `Rows`, and what is known about its columns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._algebra import add_scaled, dot
from .model import Array, Model

SMALL = 8e7  # multiplications in a Hessian that is cheap enough to use at every step


@dataclass
class Problem:
    """loss + l2 / 2 |W|^2 + l1 |W|_1, with weights scaled to a mean of 1."""

    model: Model
    rows: Any  # a `Rows`, or something that adds up several
    count: int  # rows
    entries: int  # stored numbers of X
    sparse: bool
    dtype: Any  # of X
    centre: Array | None  # what the rows subtract from X
    l2: float
    l1: float
    seed: int = 0
    survey: Array = field(init=False)
    variances: Array = field(init=False)  # of the columns; about 0 if there is no intercept
    single: bool = field(init=False)  # whether float32 is safe and worth it

    def __post_init__(self) -> None:
        d = self.model.columns
        self.survey = self.rows.survey()
        if not np.isfinite(self.survey).all():
            column = np.flatnonzero(~np.isfinite(self.survey[d + 1 :]))[0]
            raise ValueError(
                f"Input X contains NaN, infinity or a value too large to square, in column {column}"
            )
        mean, square = self.survey[:d] / self.survey[d], self.survey[d + 1 :] / self.survey[d]
        self.variances = np.maximum(square - mean**2 * self.model.intercept, 0)
        in_range = (square == 0) | ((square > 1e-16) & (square < 1e16))
        safe = in_range.all() and (square - mean**2 >= 1e-4 * square).all()
        # With few outputs, converting the rows costs more than float32 saves.
        pays = (
            self.dtype == np.float32
            or self.model.outputs > 4
            or (self.sparse and self.model.outputs > 1)
        )
        # Without a penalty, weights can grow until float32 loses the outputs' differences.
        bounded = self.l1 or self.l2 or self.model.loss.curvature is None
        self.single = bool(safe and pays and bounded and not self.small)

    @property
    def working_type(self) -> Any:
        return np.float32 if self.single else np.float64

    @property
    def product_cost(self) -> float:
        """Of one Hessian product in float32 multiplications, with its overheads."""
        m = self.model.outputs
        return (
            (6 if self.sparse else 1) * self.entries * (m + 6)
            + 60 * self.count * m
            + 40 * self.model.size
            + self.rows.latency
        )

    @property
    def hessian_cost(self) -> float:
        q, d = self.model.classes, self.model.columns + 1
        if self.model.loss.curvature is None or self.model.size > 3000:
            return np.inf
        pairs = q * (q - 1) / 2
        size = self.model.size
        return self.count * (d * d * (pairs + 8) + 16 * pairs) + size**3 + 400 * size**2

    @property
    def small(self) -> bool:
        return self.hessian_cost < SMALL

    def penalty(self, theta: Array) -> float:
        w = theta[: -self.model.outputs]
        return (self.l2 and self.l2 / 2 * dot(w, w)) + (self.l1 and self.l1 * float(abs(w).sum()))

    def evaluate(self, theta: Array, dtype: Any) -> tuple[float, Array]:
        """The objective, and the gradient of its smooth part."""
        loss, gradient = self.rows.gradient(theta.astype(dtype, copy=False))
        return loss + self.penalty(theta), self.add_ridge(gradient.astype(float, copy=False), theta)

    def product(self, point: Array, vector: Array, damping: Array | None = None) -> Array:
        """The smooth part's Hessian at a point, times a vector, computed in the point's type."""
        result = self.rows.product(point, vector.astype(point.dtype, copy=False))
        result = self.add_ridge(result.astype(vector.dtype, copy=False), vector)
        return result if damping is None else result + damping * vector

    def add_ridge(self, total: Array, vector: Array) -> Array:
        add_scaled(total[: -self.model.outputs], self.l2, vector[: -self.model.outputs])
        return total
