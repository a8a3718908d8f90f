"""The `Sketch` of rows in memory."""

from collections.abc import Callable

import numpy as np

from .. import _grams, _sketch
from .._features import Features
from .._objective.model import Model
from .._types import Array
from .sums import GramRequest


class RowSketch:
    def __init__(
        self, model: Model, features: Features, centre: Array | None, pairs: _sketch.Pairs
    ) -> None:
        self.features, self.centre = features, centre
        self.hessian = _sketch.Sketch(features, pairs, model.outputs, model.fortran)
        self.pairs = self.hessian.pairs

    def product(self, vector: Array) -> Array:
        return self.hessian.product(vector)

    def moments(self) -> Array:
        return self.hessian.moments()

    def grams(self, request: GramRequest) -> Array:
        lists = self.hessian.by_class(request.rates, request.most)
        return grams_of(self.features, self.centre, request, *lists)

    def low_rank(
        self, rank: int, means: Array, variances: Array, ridge: Array | float
    ) -> Callable[[Array], Array]:
        ridges = np.ascontiguousarray(np.broadcast_to(ridge, means.shape).T, np.float32)
        variances = np.ascontiguousarray(variances.T, np.float32)
        centres = _centres(means, self.centre)
        return _sketch.LowRank(self.hessian, rank, centres, variances, ridges).solve


def _centres(means: Array, centre: Array | None) -> Array:
    """What each class subtracts from X as it is stored."""
    return np.add(means.T, 0 if centre is None else centre, dtype=float, order="C")


def grams_of(
    features: Features,
    centre: Array | None,
    request: GramRequest,
    rows: Array,
    weights: Array,
    counts: Array,
) -> Array:
    """The Gram matrices of the first `counts` of each class's `rows`."""
    centres = _centres(request.means, centre)
    return _grams.build(features, request.dtype, rows, weights, counts, centres)
