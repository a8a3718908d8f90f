"""`RowSums` for rows in memory: all the data, or one chunk of a Dask array on its worker."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
from scipy import sparse

from .. import _grams
from .._features import Features
from .._objective.losses import Softmax
from .._objective.model import Model
from .._passes import Curvature, Examples, column_sums
from .._sketch import Pairs
from .._types import Array
from . import scales
from .features import Matrix, stored_bytes
from .row_space import GramRowSpace, ReflectedRowSpace, dependent_columns
from .sketch import RowSketch, grams_of
from .sums import Block, GramRequest, RowSpace, RowSums, Survey, T

CACHE_BYTES = 64 * 2**20  # for the rows' curvature; beyond it, each product works that out again
BLOCK_ENTRIES = 2**20  # of the rows' curvature that Python holds at once
FEWEST_BLOCK_ROWS = 256  # Fewer would spend their time on adding up the blocks' results.


class Rows:
    """`target` holds int32 labels, or soft labels whose rows sum to 1.

    A dense X is seen less `centre`. `part` numbers the chunks, if there are several.
    """

    latency = 2e6  # some 20 microseconds of Python

    def __init__(
        self,
        model: Model,
        X: Matrix,
        target: Matrix,
        weights: Array | None,
        centre: Array | None = None,
        part: int | None = None,
    ) -> None:
        self.model, self.X, self.target, self.weights = model, X, target, weights
        self.centre, self.part, self.count = centre, part, X.shape[0]
        self.features = Features(X, centre)
        self.labels = target if isinstance(target, np.ndarray) else Features(target)
        self.examples = self._examples(self.features, self.labels, weights)
        # The caches of many chunks must not outgrow the chunks themselves.
        self.cache_bytes = CACHE_BYTES if part is None else min(CACHE_BYTES, stored_bytes(X))
        self.cache: Array | None = None
        self.cached_at = np.empty(0)

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        return Rows, (self.model, self.X, self.target, self.weights, self.centre, self.part)

    def __sizeof__(self) -> int:  # for Dask, which then moves the work rather than the data
        return stored_bytes(self.X)

    def _examples(self, X: Features, labels: Array | Features, weights: Array | None) -> Examples:
        model, loss = self.model, self.model.loss
        shape = model.classes, model.outputs, model.fortran
        kernels = loss.gradient, loss.curvature
        return Examples(X, labels, weights, *shape, *kernels, loss.rate(model.outputs))

    def _is_cached(self, theta: Array) -> bool:
        at = self.cached_at
        if at is not theta and at.dtype == theta.dtype and np.array_equal(at, theta):
            self.cached_at = theta  # The next look is then quick.
        return self.cached_at is theta

    def _curvature(self, theta: Array) -> Curvature:
        """The caller must use it in a pass, which fills the cache."""
        if self._is_cached(theta):
            return Curvature(theta, self.cache, cached=True)
        return Curvature(theta, self._claim_cache(theta))

    def _claim_cache(self, theta: Array) -> Array | None:
        """The cache, if there is room for one. The caller must fill it with theta's curvature."""
        shape = self.count, self.model.classes
        too_large = shape[0] * shape[1] * theta.itemsize > self.cache_bytes
        if too_large or self.model.loss.constant_curvature:
            return None
        if self.cache is None or self.cache.dtype != theta.dtype:
            fortran = self.model.fortran or self.model.outputs == 1
            self.cache = np.empty(shape, theta.dtype, "F" if fortran else "C")
        self.cached_at = theta
        return self.cache

    def _blocks(self) -> Iterator[tuple[slice, Examples]]:
        """The rows in blocks, for each of which Python can hold a number for every class."""
        size = max(1, BLOCK_ENTRIES // self.model.classes)
        for first in range(0, self.count, size):
            count, labels = min(size, self.count - first), self.labels
            block = slice(first, first + count)
            weights = None if self.weights is None else self.weights[block]
            labels = labels.rows(first, count) if isinstance(labels, Features) else labels[block]
            yield block, self._examples(self.features.rows(first, count), labels, weights)

    def _diagonals(self, theta: Array) -> Iterator[tuple[slice, Array]]:
        """The diagonal of each row's Hessian, a block of rows at a time."""
        model, cache = self.model, self.cache if self._is_cached(theta) else None
        for block, examples in self._blocks():
            count = block.stop - block.start
            if model.loss.constant_curvature:
                weights = np.ones(count) if self.weights is None else self.weights[block].copy()
                yield block, weights[:, None]
                continue
            at = Curvature(theta) if cache is None else Curvature(theta, cache[block], cached=True)
            out = np.empty((count, model.classes), theta.dtype, model.order)
            examples.diagonal(at, out)
            yield block, out[:, -model.outputs :]

    def survey(self) -> Survey:
        X, d = self.X, self.model.columns
        weights = np.broadcast_to(1.0, self.count) if self.weights is None else self.weights
        sums = column_sums(self.features, weights[:, None], squares=True)
        lightest = 1.0 if self.weights is None else scales.least_positive(self.weights)
        if self.target.ndim == 2:
            lightest *= scales.least_positive(scales.stored(self.target))
        return Survey(
            self.count,
            X.size,
            sparse.issparse(X),
            X.dtype == np.float32,
            float(sums[d]),
            sums[:d],
            sums[d + 1 :],
            scales.stored_by_column(X),
            lightest,
            scales.smallest_in_sample(X, self.centre),
        )

    def class_rows(self) -> Array:
        counted = self.target if self.weights is None else self.target[self.weights > 0]
        if counted.ndim == 2:
            return counted.sum(axis=0)
        return np.bincount(counted, minlength=self.model.classes)

    def typical_logs(self, columns: Array) -> Array:
        return scales.typical_logs(self.X, self.centre, columns)

    def loss(self, theta: Array) -> float:
        return self.examples.loss(theta)

    def gradient(self, theta: Array) -> tuple[float, Array]:
        if self.cache is None or not self.model.loss.cheap_curvature:
            return self.examples.gradient(theta)
        self.cached_at = theta.astype(self.cache.dtype, copy=False)
        return self.examples.gradient(theta, self.cache)

    def gradient_terms(self, theta: Array) -> Array:
        return self.examples.gradient_terms(theta)

    def product(self, theta: Array, vector: Array, limit: float) -> tuple[float, Array]:
        return self.examples.product(self._curvature(theta), vector, limit)

    @cached_property
    def _without_columns(self) -> Examples:
        return self._examples(Features(np.empty((self.count, 0))), self.labels, self.weights)

    def intercept_product(self, theta: Array, vector: Array) -> Array:
        if self._is_cached(theta) or self.model.loss.constant_curvature:
            return self._without_columns.product(self._curvature(theta), vector)[1]
        whole = np.zeros(self.model.size, vector.dtype)
        whole[-len(vector) :] = vector
        return self.product(theta, whole, np.inf)[1][-len(vector) :]

    def moments(self, theta: Array) -> Array:
        return self.examples.moments(self._curvature(theta))

    def sketch(self, theta: Array, rates: Array, most: int, seed: int) -> RowSketch | None:
        if not isinstance(self.X, np.ndarray):
            return None
        pairs = Pairs(rates, np.random.default_rng(seed).random(), most)
        if not self._is_cached(theta) and (empty := self._claim_cache(theta)) is not None:
            self.examples.curvature(theta, empty)
        cache = self.cache if self._is_cached(theta) else None
        for block, examples in self._blocks():
            if cache is not None:
                curvature = np.ascontiguousarray(cache[block])
            else:
                curvature = np.empty((block.stop - block.start, self.model.classes), theta.dtype)
                examples.curvature(theta, curvature)
            pairs.add(curvature, block.start)
            if pairs.full:
                return None
        return RowSketch(self.model, self.features, self.centre, pairs)

    def grams(self, theta: Array, request: GramRequest) -> Array:
        outputs = len(request.rates)
        drawn = np.empty((outputs, min(request.most, self.count)), np.intp)
        weights, counts = np.empty(drawn.shape), np.zeros(outputs, np.intp)
        phases = np.full(outputs, 0.5)
        if request.most < self.count or self.part is not None:
            phases = np.random.default_rng([request.seed, self.part or 0]).random(outputs)
        for block, diagonal in self._diagonals(theta):
            _grams.draw(diagonal, block.start, request.rates.copy(), phases, drawn, weights, counts)
        rows = self if request.columns is None else self.only_columns(request.columns)
        return grams_of(rows.features, rows.centre, request, drawn, weights, counts)

    def hessian(self, theta: Array) -> Array:
        return self.examples.hessian_sums(theta)

    def least_curvature(self, theta: Array) -> float:
        least = np.inf
        for block, diagonal in self._diagonals(theta):
            counted = True if self.weights is None else self.weights[block, None] > 0
            least = diagonal.min(initial=least, where=counted)
        return float(least)

    def probability_changes(self, theta: Array, step: Array) -> Array:
        return np.array(self.examples.probability_changes(theta, step))

    def only_columns(self, columns: Array) -> "Rows":
        model = replace(self.model, columns=len(columns))
        centre = None if self.centre is None else self.centre[columns]
        return Rows(model, self.X[:, columns], self.target, self.weights, centre, self.part)

    def levelled(self, theta: Array, least: float) -> "Rows":
        labels = self.target
        level = labels[:, None] == np.arange(self.model.classes) if labels.ndim == 1 else labels > 0
        level = level if isinstance(level, np.ndarray) else level.toarray()
        for block, diagonal in self._diagonals(theta):
            level[block] |= diagonal >= least
        target = level / np.maximum(level.sum(axis=1, keepdims=True), 1)
        weights = None if self.weights is None else 1.0 * (self.weights > 0)
        model = replace(self.model, loss=Softmax())
        return Rows(model, self.X, target, weights, self.centre, self.part)

    def pulled_in(self, columns: Array, limits: Array) -> "Rows":
        X = scales.divided(self.X, self.centre, scales.excess(self.X, self.centre, columns, limits))
        return Rows(self.model, X, self.target, self.weights, None, self.part)

    def discounted(self, columns: Array, limits: Array, power: int) -> "Rows":
        shares = scales.excess(self.X, self.centre, columns, limits) ** -power
        weights = shares if self.weights is None else shares * self.weights
        model = replace(self.model, loss=Softmax())
        return Rows(model, self.X, self.target, weights, self.centre, self.part)

    def loss_beyond(self, theta: Array, columns: Array, limits: Array) -> float:
        beyond = 1.0 * (scales.excess(self.X, self.centre, columns, limits) > 1)
        weights = beyond if self.weights is None else beyond * self.weights
        return self._examples(self.features, self.labels, weights).loss(theta)

    def every(self, stride: int) -> "Rows":
        weights = None if self.weights is None else self.weights[::stride]
        return Rows(self.model, self.X[::stride], self.target[::stride], weights, self.centre)

    def on_sample(self, share: float, function: Callable[[RowSums], Array]) -> Array:
        return function(self.every(max(1, round(1 / share))))

    def total(self, function: Callable[[Block], T], groups: Array | None = None) -> T:
        classes, columns = self.model.classes, self.model.columns
        size = max(BLOCK_ENTRIES // (2 * classes * (classes + columns)), FEWEST_BLOCK_ROWS)
        spans = (slice(first, first + size) for first in range(0, self.count, size))
        order = None if groups is None else groups[:, 0].argsort(kind="stable")
        blocks = (self._block(span if order is None else order[span], groups) for span in spans)
        return reduce(operator.add, map(function, blocks))

    def _block(self, rows: Array | slice, groups: Array | None) -> Block:
        parts = self.X[rows], self.target[rows]
        X, target = (part if isinstance(part, np.ndarray) else part.toarray() for part in parts)
        X = np.subtract(X, 0 if self.centre is None else self.centre, dtype=float)
        weights = np.ones(len(X)) if self.weights is None else self.weights[rows]
        X[weights == 0] = 0
        return Block(X, target, weights, None if groups is None else groups[rows])

    def dependent_columns(self, share: float, ridge: float) -> Array:
        sample = self.X[:: max(1, int(1 / share))]
        return dependent_columns(sample, self.centre, self.model.intercept, ridge * min(share, 1))

    def _with_columns(self, L: Array) -> "Rows":
        return Rows(replace(self.model, columns=L.shape[1]), L, self.target, self.weights)

    def row_space(self, turned: Array | None) -> RowSpace | None:
        if turned is not None:
            return ReflectedRowSpace.of(self.model, self.X, self.centre, turned, self._with_columns)
        if isinstance(self.X, np.ndarray):
            return GramRowSpace.of(self.model, self.X, self.centre, self._with_columns)
        return None
