"""Orthonormal columns that span the same space as X, so that no scale or offset costs digits."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .. import _grams
from .._algebra import Cholesky, matmul
from .._data.sums import Block
from .._features import Features
from .._functions import softmax
from .._solver.problem import Problem
from .._types import Array

# The Gram matrix of unit columns gets this on its diagonal, so that it has a factor in spite of
# rounding. Each round then resolves columns that are up to 1e5 times nearer to dependence.
SHIFT = 1e-10
WELL_RESOLVED = 1e-3  # If every column has this much of its own, no second round is needed.
# A column is dependent if it has less than this of its own, which is R's rule, or no more than so
# many units in the last place of the numbers that it is made of. In float32 that is one unit.
LEAST_OWN, ROUNDING_UNITS = 1e-7, 4
NAMED_SHARE = 1e-3  # of a dependent column that another must supply to be named with it


def grams(Z: Array, weights: Array) -> Array:
    """Z' diag(w) Z for each column w of the weights."""
    count, (rows, columns) = weights.shape[1], Z.shape
    lists, counts = np.tile(np.arange(rows), (count, 1)), np.full(count, rows)
    centres = np.zeros((count, columns))
    upper = _grams.build(Features(Z), float, lists, weights.T.copy(), counts, centres)
    return np.triu(upper) + np.triu(upper, 1).transpose(0, 2, 1)


@dataclass(frozen=True)
class Basis:
    """[X - means, 1] times an upper triangular `matrix`. Each column has a mean square of 1."""

    means: Array
    matrix: Array
    has_constant: bool = True  # whether the model's columns span one
    dependent: tuple[int, Array] | None = None  # the first such column, and those that make it

    def __call__(self, block: Block) -> Array:
        design = np.ones((len(block.X), len(self.matrix)))
        np.subtract(block.X, self.means, out=design[:, :-1])
        return matmul(design, self.matrix)


def _gram(basis: Basis, layer: tuple[Array, ...] | None, block: Block) -> Array:
    weights = block.weights
    if layer is not None:  # Softmax's curvature is near enough to probit's for this.
        p = softmax(matmul(block.X, layer[0]) + layer[1])
        weights = weights * (p * (1 - p)).sum(axis=1)
    return grams(basis(block), weights[:, None])[0]


def _moments(problem: Problem, theta: Array | None) -> tuple[Array, Array]:
    """Each column's mean and mean square."""
    model, survey = problem.model, problem.survey
    if theta is None:
        return survey.sums / survey.mass, survey.squares / survey.mass
    moments = problem.rows.moments(theta)
    sums, masses = model.split(moments[: model.size])
    squares = moments[model.size :].reshape(sums.shape, order=model.order)
    return sums.sum(axis=1) / masses.sum(), squares.sum(axis=1) / masses.sum()


def orthonormal(problem: Problem, theta: Array | None, centre: Array, single: bool) -> Basis:
    """With a `theta`, each row counts by its curvature there, so that far rows drop out.

    `centre` is what the rows subtract from the user's X, and `single` says that X is in float32.
    """
    model, (means, squares) = problem.model, _moments(problem, theta)
    means, scales = means * model.intercept, np.sqrt(np.append(squares, 1))
    scales[scales == 0] = 1
    layer = None if theta is None else tuple(map(model.to_classes, model.split(theta)))
    matrix = identity = np.eye(len(scales))
    mass = None
    for _ in range(2):
        gram = problem.rows.total(partial(_gram, Basis(means, matrix / scales[:, None]), layer))
        mass = mass or gram[-1, -1]  # In the first round, the last column is the ones.
        factor = Cholesky(gram[None] / mass, gram.diagonal()[None] / mass + SHIFT)
        inverse = factor.solve(identity, forward=False)
        matrix = matmul(matrix, inverse)
        if inverse.diagonal().max() < 1 / WELL_RESOLVED:
            break
    # Column j of `shares` makes column j's own part from it and from those before it.
    own = 1 / matrix.diagonal()
    shares = abs(matrix * own)
    sizes = (shares.T * (1 + abs(np.append(centre, 0)) / scales)).sum(axis=1)
    is_dependent = own < np.maximum(LEAST_OWN, ROUNDING_UNITS * np.finfo(float).eps * sizes)
    if single:
        is_dependent |= own < np.minimum(WELL_RESOLVED, np.finfo(np.float32).eps * sizes)
    first = int(is_dependent.argmax())
    makers = np.flatnonzero(shares[:first, first] > NAMED_SHARE)
    return Basis(
        means,
        (matrix / scales[:, None])[:, : model.columns + model.intercept],
        model.intercept or bool(is_dependent[-1]),
        (first, makers) if is_dependent[:-1].any() else None,
    )
