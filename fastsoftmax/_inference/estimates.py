"""From an optimum to its covariance and its marginal effects, as docs/inference.md defines them."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from .._data.sums import RowSums
from .._platform import memory_limit
from .._types import Array
from .basis import Basis
from .derivatives import from_pairs
from .information import Information, Request

# A step that changes the outputs by less than this, as a root mean square, leaves the information
# as it is to about as many digits. The solver's optimum usually needs no other.
SETTLED = 1e-6
MOST_STEPS = 8
MATRIX_COPIES = 8  # of the covariance, and of the sums for marginal effects, that are held at once


@dataclass(frozen=True)
class Estimates:
    """Parameters are (classes but the base) x (1 + features), with the intercept first."""

    loss: float
    coef: Array
    covariance: Array
    effects: Array  # (classes x features)
    effect_variances: Array
    clusters: int


def check_size(classes: int, features: int) -> None:
    size, have = (classes - 1) * (features + 1), memory_limit()
    if (need := MATRIX_COPIES * np.dtype(float).itemsize * size * max(size, classes**2)) > have:
        raise MemoryError(
            f"this model is too large for a summary: the covariance of {size} coefficients in "
            f"{classes} classes needs about {need / 1e9:.0f} GB, and this process may use "
            f"{have / 1e9:.0f} GB of memory"
        )


def estimate(
    rows: RowSums, request: Request, groups: Array | None, mass: float, unit: float, centre: Array
) -> Estimates:
    """`request` is near the optimum. The rows' weights add up to `mass`, and count `unit` each."""
    sums, theta, inverse, loss = _settle(rows, request, groups)
    covariance = inverse if sums.scores is None else inverse @ sums.scores.products @ inverse
    covariance = covariance / (1 if groups is not None else unit)
    to_users, free = _to_users(request.basis, centre), request.free
    coef = theta @ to_users.T

    jacobian = from_pairs(sums.slopes / mass, len(theta))
    changes = from_pairs(sums.slope_changes[:, free] / mass, len(theta))
    gradients = np.moveaxis(np.tensordot(changes, coef[:, 1:], (1, 0)), -1, 1)
    gradients = gradients + jacobian[:, None, free, None] * to_users[1:, None]
    gradients = gradients.reshape(*gradients.shape[:2], -1)
    variances = ((gradients @ covariance) * gradients).sum(axis=-1)

    rate = rows.model.loss.rate(rows.model.outputs)
    for _ in range(2):  # on either side
        covariance = covariance.reshape(-1, theta.shape[1]) @ (to_users.T / rate)
        covariance = covariance.reshape(-1, coef[free].size).T
    covariance = (covariance + covariance.T) / 2
    effects = jacobian @ coef[:, 1:]
    clusters = 0 if sums.scores is None else sums.scores.clusters
    return Estimates(loss * unit, coef[free] / rate, covariance, effects, variances, clusters)


def _settle(
    rows: RowSums, request: Request, groups: Array | None
) -> tuple[Information, Array, Array, float]:
    """Exact Newton steps. Returns the last sums, the optimum, the inverse Hessian and the loss."""
    free, theta = request.free, request.theta.copy()
    for _ in range(MOST_STEPS):
        sums = rows.total(replace(request, theta=theta.copy()), groups)
        hessian = from_pairs(sums.hessian, len(theta))[np.ix_(free, free)].transpose(0, 2, 1, 3)
        gradient = sums.gradient[free].ravel()
        try:
            factor = linalg.cho_factor(hessian.reshape(len(gradient), -1))
        except linalg.LinAlgError:
            break
        step = linalg.cho_solve(factor, gradient)
        theta[free] -= step.reshape(len(free), -1)
        if abs(step).max() < SETTLED:
            inverse = linalg.cho_solve(factor, np.eye(len(step)))
            return sums, theta, inverse, sums.loss - gradient @ step / 2
    raise ValueError(
        "the likelihood is too flat in some direction for standard errors to be computed. Look for "
        "classes that are nearly separated, and for cells far from the rest of their column"
    )


def _to_users(basis: Basis, centre: Array) -> Array:
    """The map from coefficients of the basis to the intercept and slopes of the user's X."""
    slopes = basis.matrix[:-1]
    return np.vstack([basis.matrix[-1] - (basis.means + centre) @ slopes, slopes])
