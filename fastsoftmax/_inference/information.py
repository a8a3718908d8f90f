"""The sums over rows that inference needs, in the coordinates of a `Basis`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from .._algebra import matmul
from .._data.sums import Block
from .._types import Array
from .basis import Basis, grams
from .derivatives import Derivatives, by_class_and_column

# What a robust covariance takes to be independent: each row, each of its counted labels, or each
# group of rows. None stands for the plain covariance.
Units: TypeAlias = Literal["rows", "labels", "groups"] | None
NUMBER, SIZE, SEEN, WEIGHT, SCORE = range(5)  # The columns of a row of `Scores.partial`.


@dataclass(frozen=True)
class Scores:
    """The sum of the outer products of the scores of independent units.

    A cluster joins that sum once all its rows have been seen. Until then it waits in `partial`, as
    a row of its number, its size, the rows seen, their weight and their score.
    """

    products: Array
    clusters: int  # that have joined, and have weight
    partial: Array

    @classmethod
    def of_units(cls, scores: Array) -> "Scores":
        products = grams(scores, np.ones((len(scores), 1)))[0]
        return cls(products, 0, np.empty((0, scores.shape[1] + SCORE)))

    @classmethod
    def of_clusters(cls, parts: Array) -> "Scores":
        parts = parts[parts[:, NUMBER].argsort(kind="stable")]
        starts = np.flatnonzero(np.diff(parts[:, NUMBER], prepend=-1))
        sums = np.c_[parts[starts, :SEEN], np.add.reduceat(parts[:, SEEN:], starts)]
        is_whole = sums[:, SIZE] == sums[:, SEEN]
        weights, scores = sums[is_whole, WEIGHT], sums[is_whole, SCORE:]
        return cls(matmul(scores.T, scores), int(np.count_nonzero(weights)), sums[~is_whole])

    def __add__(self, other: "Scores") -> "Scores":
        products, clusters = self.products + other.products, self.clusters + other.clusters
        if not len(partial := np.r_[self.partial, other.partial]):
            return Scores(products, clusters, partial)
        joined = Scores.of_clusters(partial)
        return Scores(products + joined.products, clusters + joined.clusters, joined.partial)


@dataclass(frozen=True)
class Information:
    loss: float
    gradient: Array  # (classes x columns)
    hessian: Array  # (pairs x columns x columns)
    slopes: Array  # These two are those of `Derivatives.slope_sums`.
    slope_changes: Array
    scores: Scores | None  # for the classes in `Request.free`

    def __add__(self, other: "Information") -> "Information":
        both = zip(vars(self).values(), vars(other).values(), strict=True)
        return Information(*(None if a is None else a + b for a, b in both))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Request:
    """A function of a block of rows. `theta` is (classes x columns of the basis)."""

    derivatives: Derivatives
    basis: Basis
    theta: Array
    free: Array  # the classes other than the base
    units: Units

    def __call__(self, block: Block) -> Information:
        Z, weights = self.basis(block), block.weights
        outputs, parts = matmul(Z, self.theta.T), []
        loss, gradients, hessians = 0.0, np.zeros_like(outputs), np.zeros(())
        for labels, masses in _by_label(block):
            at = self.derivatives.at_labels(outputs, labels)
            loss += float((masses * at.losses).sum())
            gradients += masses[:, None] * at.gradients
            hessians = hessians + masses[:, None] * at.hessians
            if self.units == "labels":
                parts.append(
                    Scores.of_units(self._scores(at.gradients * masses[:, None] ** 0.5, Z))
                )
        if self.units == "rows":
            roots = np.sqrt(np.where(weights > 0, weights, 1))[:, None]
            parts.append(Scores.of_units(self._scores(gradients / roots, Z)))
        elif self.units == "groups":
            rows = np.c_[block.groups, np.ones(len(Z)), weights, self._scores(gradients, Z)]
            parts.append(Scores.of_clusters(rows))
        scores = sum(parts[1:], parts[0]) if parts else None
        slopes = self.derivatives.slope_sums(outputs, weights, Z)
        return Information(loss, matmul(gradients.T, Z), grams(Z, hessians), *slopes, scores)

    def _scores(self, gradients: Array, Z: Array) -> Array:
        return by_class_and_column(gradients[:, self.free], Z)


def _by_label(block: Block) -> Iterator[tuple[Array, Array]]:
    """A label for each row, and its weight. A matrix y gives that for each class in turn."""
    if block.target.ndim == 1:
        yield block.target, block.weights
    else:
        for label, shares in enumerate(block.target.T):
            yield np.full(len(shares), label), shares * block.weights
