"""From an optimum to its covariance and its marginal effects, as docs/inference.md defines them."""

from dataclasses import dataclass, replace

import numpy as np

from .._algebra import Cholesky, matmul
from .._data.sums import RowSums
from .._platform import memory_limit
from .._types import Array
from .basis import Basis
from .derivatives import from_pairs
from .information import Information, Request

# A step that changes the outputs by less than this, as a root mean square, leaves the information
# as it is to about as many digits. A fit's optimum usually needs no other.
SETTLED = 1e-6
MOST_STEPS = 8
FLAT_VARIANCE = 1e6  # of an output, from one row. Data that tells anything gives about 10.
VANISHED = 1e-8  # of the plain variance. Steps that count as settled leave far less than this.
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
    is_flat: bool  # whether rounding could hide that there is no optimum
    vanished: Array  # whether each robust variance is mere rounding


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
) -> Estimates | None:
    """None if Newton's method does not settle from `request`, which should be near the optimum.

    The rows' weights add up to `mass`, and count `unit` each. They subtract `centre` from X.
    """
    if not (settled := _settle(rows, request, groups)):
        return None
    (sums, theta, inverse, loss), free = settled, request.free
    covariance = inverse
    if sums.scores is not None:
        covariance = matmul(matmul(inverse, sums.scores.products), inverse)
    covariance = covariance / (1 if groups is not None else unit)
    to_users = _to_users(request.basis, centre)
    slopes = matmul(theta, to_users[1:].T)
    effects, gradients = _marginal_effects(sums, mass, slopes, to_users[1:], free)
    variances = (matmul(gradients, covariance) * gradients).sum(axis=1).reshape(effects.shape)

    to_users = to_users / rows.model.loss.rate(rows.model.outputs)
    covariance = _transformed(covariance, to_users)
    plain = covariance if sums.scores is None else _transformed(inverse / max(unit, 1), to_users)
    coef = matmul(theta[free], to_users.T)
    return Estimates(
        loss * unit,
        coef,
        covariance,
        effects,
        variances,
        clusters=0 if sums.scores is None else sums.scores.clusters,
        is_flat=bool(inverse.diagonal().max() * mass > FLAT_VARIANCE),
        vanished=(covariance.diagonal() < VANISHED * plain.diagonal()).reshape(coef.shape),
    )


def _transformed(covariance: Array, to_users: Array) -> Array:
    size = len(covariance) // to_users.shape[1] * len(to_users)
    for _ in range(2):  # on either side
        covariance = matmul(covariance.reshape(-1, to_users.shape[1]), to_users.T)
        covariance = covariance.reshape(-1, size).T
    return (covariance + covariance.T) / 2


def _settle(
    rows: RowSums, request: Request, groups: Array | None
) -> tuple[Information, Array, Array, float] | None:
    """Exact Newton steps. Returns the last sums, the optimum, the inverse Hessian and the loss."""
    free, theta = request.free, request.theta.copy()
    for _ in range(MOST_STEPS):
        sums = rows.total(replace(request, theta=theta.copy()), groups)
        hessian = from_pairs(sums.hessian, len(theta))[np.ix_(free, free)].transpose(0, 2, 1, 3)
        gradient = sums.gradient[free].reshape(-1, 1)
        hessian = hessian.reshape(len(gradient), -1)
        factor = Cholesky(hessian[None], hessian.diagonal()[None].copy())
        if factor.failed[0]:
            break
        step = factor.solve(gradient)
        theta[free] -= step.reshape(len(free), -1)
        if abs(step).max() < SETTLED:
            loss = sums.loss - (gradient * step).sum() / 2
            return sums, theta, factor.solve(np.eye(len(step))), loss
    return None


def _marginal_effects(
    sums: Information, mass: float, slopes: Array, to_slopes: Array, free: Array
) -> tuple[Array, Array]:
    """The effects (classes x features), and a row for each with its gradient in the parameters."""
    classes, features = slopes.shape
    jacobian = from_pairs(sums.slopes / mass, classes)
    changes = from_pairs(sums.slope_changes[:, free] / mass, classes)
    # The product rule: the parameters change both the Jacobian and the slopes that it multiplies.
    gradients = np.array([matmul(slopes.T, own.reshape(classes, -1)) for own in changes])
    gradients += (jacobian[:, None, free, None] * to_slopes[:, None]).reshape(gradients.shape)
    return matmul(jacobian, slopes), gradients.reshape(classes * features, -1)


def _to_users(basis: Basis, centre: Array) -> Array:
    """The map from coefficients of the basis to the intercept and slopes of the user's X."""
    slopes = basis.matrix[:-1]
    return np.vstack([basis.matrix[-1] - (basis.means + centre) @ slopes, slopes])
