"""The losses. Each knows its row kernels, its start and how far its curvature can be trusted."""

from typing import ClassVar

import numpy as np

from .._passes import Op
from .._types import Array

# A class starts with at least this share of an equal prior. The curvature of a very rare class
# would otherwise be so small that the first steps overshoot.
LEAST_START = 0.3
# How far below the others a class without any weight is put. Its probability is then under 1e-43.
ABSENT = 100.0


class Loss:
    """A convex function of one row's outputs. These defaults are those of a likelihood."""

    gradient: ClassVar[Op]
    # The kernel for the vector that stands for a row's Hessian (see curvature.h). Without one,
    # the Hessian is the row's weight times the identity.
    curvature: ClassVar[Op | None] = None
    # While no output moves further than this beside the others, the linearised gradient stays a
    # dual point, and its Fenchel gap is at most v' H v. The certificate rests on this.
    reach: ClassVar[float]
    # No eigenvalue of a row's Hessian exceeds this many times the row's weight.
    most_curvature: ClassVar[float] = 1.0
    constant_curvature: ClassVar[bool] = False
    # Whether the curvature costs so little that each gradient may as well leave it behind.
    cheap_curvature: ClassVar[bool] = False
    # Whether only the differences between outputs count. Two classes then need one output.
    ignores_shift: ClassVar[bool] = True
    # Whether the loss fades as the right class's lead grows. A far row can then cost nothing, and
    # without a penalty there may be no minimum.
    saturates: ClassVar[bool] = True
    # The kernels see one output as (0, binary_rate * output).
    binary_rate: ClassVar[float] = 1.0

    def rate(self, outputs: int) -> float:
        return self.binary_rate if outputs == 1 else 1.0

    def start(self, priors: Array) -> Array:
        """An intercept for each class, near those of the best constant model."""
        return np.log(np.maximum(priors, LEAST_START / len(priors)))

    def absent_class(self, w: Array, b: Array) -> tuple[Array, float]:
        """The weights and intercept of a class without any weight, given those of the others."""
        return w.mean(axis=1), b.mean() - ABSENT


class Softmax(Loss):
    """Cross-entropy of softmax probabilities."""

    gradient, curvature = Op.LOSS_GRAD, Op.SOFTMAX
    cheap_curvature, most_curvature = True, 0.5
    reach = 1.0  # The linearised probabilities, p (1 + change), stay positive.


class Probit(Loss):
    """Cross-entropy of probit probabilities."""

    gradient, curvature = Op.PROBIT_GRAD, Op.PROBIT_CURVATURE
    # At a margin of z, the gradient changes by a factor of e within 1 / z. It underflows at 38.
    reach = 1 / 64
    binary_rate = 2**0.5  # which makes the probability Phi(output)

    def start(self, priors: Array) -> Array:
        logs = super().start(priors)
        return -np.sqrt(1 + 2 * (logs.max() - logs))  # The tail of Phi is about exp(-z^2 / 2).


class Squares(Loss):
    """Half the squared distance between the outputs and the one-hot label."""

    gradient, reach = Op.SQUARES_GRAD, np.inf
    constant_curvature, ignores_shift, saturates = True, False, False

    def start(self, priors: Array) -> Array:
        return priors

    def absent_class(self, w: Array, b: Array) -> tuple[Array, float]:
        return np.zeros(len(w)), 0.0
