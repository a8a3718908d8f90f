"""What is being fitted: a row loss, and the shape of the affine layer's parameters."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Loss:
    """The row kernels of a loss, by their names in `_passes`."""

    gradient: str
    curvature: str | None  # None: each row's Hessian is its weight times the identity
    binary_rate: float = 1.0  # with two classes, the kernels see this times (0, score)

    def rate(self, outputs: int) -> float:
        return self.binary_rate if outputs == 1 else 1.0


SOFTMAX = Loss("loss_gradient", "softmax")
PROBIT = Loss("probit_gradient", "probit_curvature", binary_rate=2**0.5)
SQUARES = Loss("squares_gradient", None)


@dataclass(frozen=True)
class Model:
    """Parameters are one flat vector: the weights (columns x outputs), then the intercepts."""

    loss: Loss
    columns: int
    classes: int
    fortran: bool  # the order of the weights
    intercept: bool

    @property
    def outputs(self) -> int:
        """Two classes need one score, unless each is a regression of its own."""
        return 1 if self.classes == 2 and self.loss.curvature else self.classes

    @property
    def size(self) -> int:
        return (self.columns + 1) * self.outputs

    @property
    def ignores_shift(self) -> bool:
        """Whether the loss stays the same when every output gains the same amount."""
        return self.outputs > 1 and self.loss.curvature is not None

    def split(self, flat: Array) -> tuple[Array, Array]:
        """Views of the weights and of the intercepts."""
        outputs = len(flat) // (self.columns + 1)
        shape = (self.columns, outputs)
        return flat[:-outputs].reshape(shape, order="F" if self.fortran else "C"), flat[-outputs:]

    def join(self, weights: Array, intercepts: Array) -> Array:
        return np.concatenate([weights.ravel("F" if self.fortran else "C"), intercepts])
