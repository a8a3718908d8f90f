"""Orthonormal columns that span the same space as X, so that no scale or offset costs digits."""

from dataclasses import dataclass

import numpy as np

from .. import _grams
from .._algebra import Cholesky, matmul
from .._data.sums import Block, RowSums, Survey
from .._features import Features
from .._types import Array

# The Gram matrix of unit columns gets this on its diagonal, so that it has a factor in spite of
# rounding. Each round then resolves columns that are up to 1e5 times nearer to dependence.
SHIFT = 1e-10
WELL_RESOLVED = 1e-3  # If every column has this much of its own, no second round is needed.
# A column is dependent if it has less than this of its own, which is R's rule, or no more than so
# many units in the last place of the numbers that it is made of.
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

    def __call__(self, block: Block) -> Array:
        design = np.ones((len(block.X), len(self.matrix)))
        np.subtract(block.X, self.means, out=design[:, :-1])
        return matmul(design, self.matrix)

    def gram(self, block: Block) -> Array:
        return grams(self(block), block.weights[:, None])[0]


def orthonormal(rows: RowSums, survey: Survey, centre: Array, names: Array) -> tuple[Basis, bool]:
    """A basis for the model's columns, and whether they span a constant.

    `centre` is what the rows subtract from the user's X. Dependent columns are a ValueError.
    """
    means = survey.sums / survey.mass * rows.model.intercept
    scales = np.sqrt(np.append(survey.squares / survey.mass, 1))
    scales[scales == 0] = 1
    matrix = identity = np.eye(len(scales))
    for _ in range(2):
        gram = rows.total(Basis(means, matrix / scales[:, None]).gram) / survey.mass
        factor = Cholesky(gram[None], gram.diagonal()[None] + SHIFT)
        inverse = factor.solve(identity, forward=False)
        matrix = matmul(matrix, inverse)
        if inverse.diagonal().max() < 1 / WELL_RESOLVED:
            break
    # Column j of `shares` makes column j's own part from it and from those before it.
    own = 1 / matrix.diagonal()
    shares, sizes = abs(matrix * own), 1 + abs(np.append(centre, 0)) / scales
    dependent = own < np.maximum(LEAST_OWN, ROUNDING_UNITS * np.finfo(float).eps * (sizes @ shares))
    if dependent[:-1].any():
        j = int(dependent.argmax())
        raise ValueError(_dependence(names[j], names[:j][shares[:j, j] > NAMED_SHARE], rows))
    width = len(scales) - (not rows.model.intercept)
    basis = Basis(means, (matrix / scales[:, None])[:, :width])
    return basis, rows.model.intercept or bool(dependent[-1])


def _dependence(name: object, others: Array, rows: RowSums) -> str:
    name = np.array([name]).item()
    if not len(others):
        fault = f"column {name!r} is {'constant' if rows.model.intercept else 'zero'}"
    else:
        fault = f"column {name!r} is a combination of columns {others.tolist()}"
        fault += " and the intercept" * rows.model.intercept
    return (
        f"X has linearly dependent columns, whose coefficients are not identified: {fault}. "
        "Drop it, as you would one level of each categorical column, and fit again"
    )
