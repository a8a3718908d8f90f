"""Exact derivatives of each row's probabilities in its outputs, for softmax and probit.

The Hessian of -log p and the Jacobian of p are both symmetric, with rows that sum to zero. So each
is stored as minus its entries above the diagonal: one number for each pair of classes.
"""

from functools import cache
from typing import NamedTuple, Protocol

import numpy as np

from .._algebra import matmul
from .._functions import log_softmax, probit_derivatives, softmax
from .._types import Array


@cache
def pairs_of(classes: int) -> tuple[Array, ...]:
    return np.triu_indices(classes, 1)


def from_pairs(by_pair: Array, classes: int) -> Array:
    """From (pairs, ...) to (classes, classes, ...)."""
    first, second = pairs_of(classes)
    whole = np.zeros((classes, classes, *by_pair.shape[1:]))
    whole[first, second] = whole[second, first] = -by_pair
    whole[range(classes), range(classes)] = -whole.sum(axis=1)
    return whole


def by_class_and_column(by_class: Array, Z: Array) -> Array:
    """Each row's outer product, flattened."""
    return np.einsum("ik,ia->ika", by_class, Z).reshape(len(Z), -1)


class AtLabels(NamedTuple):
    """-log p of one label in each row."""

    losses: Array
    gradients: Array  # (rows x classes)
    hessians: Array  # (rows x pairs)


class Derivatives(Protocol):
    """`outputs` has a column for each class."""

    name: str
    has_odds: bool  # whether exp(coefficient) is an odds ratio

    def at_labels(self, outputs: Array, labels: Array) -> AtLabels: ...

    def slope_sums(self, outputs: Array, weights: Array, Z: Array) -> tuple[Array, Array]:
        """The weighted sum of the Jacobians (pairs), and its derivative in the coefficients of Z.

        That is (pairs x classes x columns).
        """


class SoftmaxDerivatives:
    name, has_odds = "logit", True

    def at_labels(self, outputs: Array, labels: Array) -> AtLabels:
        (first, second), own = pairs_of(outputs.shape[1]), (np.arange(len(labels)), labels)
        losses, p = -log_softmax(outputs)[own], softmax(outputs)
        hessians = p[:, first] * p[:, second]
        p[own] = np.expm1(-losses)
        return AtLabels(losses, p, hessians)

    def slope_sums(self, outputs: Array, weights: Array, Z: Array) -> tuple[Array, Array]:
        # The derivative of p_k p_l in output m is p_k p_l ([m = k] + [m = l] - 2 p_m).
        (first, second), p = pairs_of(outputs.shape[1]), softmax(outputs)
        slopes = (p[:, first] * p[:, second] * weights[:, None]).T
        sums = matmul(slopes, by_class_and_column(p, Z)).reshape(len(first), p.shape[1], -1)
        changes, own = -2 * sums, sums.sum(axis=1)
        changes[range(len(first)), first] += own
        changes[range(len(first)), second] += own
        return slopes.sum(axis=1), changes


class ProbitDerivatives:
    name, has_odds = "probit", False

    def at_labels(self, outputs: Array, labels: Array) -> AtLabels:
        first, second = pairs_of(outputs.shape[1])
        losses, gradients, hessians = probit_derivatives(outputs, labels)
        return AtLabels(losses, gradients, np.maximum(-hessians[:, first, second], 0))

    def slope_sums(self, outputs: Array, weights: Array, Z: Array) -> tuple[Array, Array]:
        # With g and H those of -log p_k, pair (k, l) has p_k g_l, whose derivative in output m is
        # p_k (H_lm - g_l g_m).
        (count, classes), slopes, changes = outputs.shape, [], []
        for k in range(classes - 1):
            losses, g, h = probit_derivatives(outputs, np.full(count, k))
            masses, later = (weights * np.exp(-losses))[:, None], g[:, k + 1 :]
            bends = (h[:, k + 1 :] - later[:, :, None] * g[:, None]).reshape(count, -1)
            slopes.append((masses * later).sum(axis=0))
            changes.append(matmul((masses * bends).T, Z).reshape(-1, classes, Z.shape[1]))
        return np.concatenate(slopes), np.concatenate(changes)
