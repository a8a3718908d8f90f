"""A loss together with the layout of the affine layer's parameters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from .._types import Array, FloatType
from .losses import Loss


@dataclass(frozen=True)
class Model:
    """Parameters are one flat vector: the weights (columns x outputs), then the intercepts.

    The intercepts are there even if they are not fitted, and then stay 0.
    """

    loss: Loss
    columns: int
    classes: int
    fortran: bool  # the order of the weights
    intercept: bool

    @cached_property
    def outputs(self) -> int:
        return 1 if self.classes == 2 and self.loss.ignores_shift else self.classes

    @cached_property
    def size(self) -> int:
        return (self.columns + 1) * self.outputs

    @cached_property
    def ignores_shift(self) -> bool:
        """Whether the loss stays the same when every output gains the same amount."""
        return self.outputs > 1 and self.loss.ignores_shift

    @cached_property
    def order(self) -> Literal["C", "F"]:
        return "F" if self.fortran else "C"

    def weights(self, flat: Array) -> Array:
        """A flat view of the part that the penalty sees."""
        return flat[: -self.outputs]

    def split(self, flat: Array) -> tuple[Array, Array]:
        """Views of the weights, as a matrix, and of the intercepts."""
        m = self.outputs
        return flat[:-m].reshape((self.columns, m), order=self.order), flat[-m:]

    def join(self, weights: Array, intercepts: Array) -> Array:
        return np.concatenate([weights.ravel(self.order), intercepts])

    def centred(self, gradient: Array, means: Array, dtype: FloatType = np.float64) -> Array:
        """What the weights' gradient will be, as a matrix, once the intercepts have settled."""
        g_w, g_b = self.split(gradient)
        centred = np.multiply(means, -g_b, out=np.empty_like(g_w, dtype))
        centred += g_w
        return centred

    def by_column(self, values: Array, intercept: float) -> Array:
        """Parameters in which each weight has the value of its column."""
        m = self.outputs
        return self.join(values[:, None].repeat(m, axis=1), np.full(m, intercept))

    def narrowed(self, flat: Array, columns: Array) -> Array:
        """The parameters of a model that has only these columns."""
        w, b = self.split(flat)
        return self.join(w[columns], b)

    def widened(self, narrow: Array, columns: Array) -> Array:
        """The inverse of `narrowed`, with zeros for the other columns."""
        wide, m = np.zeros(self.size), self.outputs
        w, b = self.split(wide)
        w[columns], b[:] = narrow[:-m].reshape((len(columns), m), order=self.order), narrow[-m:]
        return wide

    def to_outputs(self, by_class: Array) -> Array:
        """From an entry for each class, along the last axis, to one for each output."""
        return np.diff(by_class) / self.loss.binary_rate if self.outputs == 1 else by_class

    def to_classes(self, by_output: Array) -> Array:
        """The inverse of `to_outputs`."""
        if self.outputs > 1:
            return by_output
        return by_output * np.array([-0.5, 0.5]) * self.loss.binary_rate
