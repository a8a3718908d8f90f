"""`RowSums` over Dask chunks. Each chunk becomes a `Rows` on its worker, and only sums travel."""

import copy
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from dask.delayed import Delayed

from .._objective.losses import Softmax
from .._objective.model import Model
from .._platform import memory_limit
from .._types import Array
from .chunk import Census, Chunk, Plan
from .dask_input import constant, with_labels
from .labels import Labels
from .rows import Rows
from .sums import Block, GramRequest, RowSums, Survey, T

FAN_IN = 16  # results that one task combines, which bounds what any machine receives at once
KEPT_SHARE = 0.5  # of one process's memory that the chunks may take


def gather(parts: list[Delayed], combine: Callable[[T, T], T]) -> T:
    """Combine in a fixed tree, so that the result does not depend on the order of arrival."""
    fold = partial(reduce, combine)
    while len(parts) > FAN_IN:
        parts = [dask.delayed(fold)(parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
    # Arrays that were sent over the network may be read-only or misaligned. A copy is neither.
    return copy.deepcopy(fold(dask.compute(*parts, optimize_graph=False)))


def _add_pairs(a: tuple[float, Array], b: tuple[float, Array]) -> tuple[float, Array]:
    return a[0] + b[0], a[1] + b[1]


def _persist(parts: list[Delayed], kept: list[bool]) -> list[Delayed]:
    held = iter(dask.persist(*(part for part, keep in zip(parts, kept, strict=True) if keep)))
    return [next(held) if keep else part for part, keep in zip(parts, kept, strict=True)]


@dataclass(frozen=True)
class DaskRows:
    """Each call is one round over the workers."""

    model: Model
    parts: list[Delayed]
    sizes: list[int]
    kept: list[bool]  # Parts that are not kept are read again in each round.
    latency = 1e9  # some 10 milliseconds of scheduling

    def _each(self, method: Callable[..., object], *args: object) -> list[Delayed]:
        shared = [constant(arg) for arg in args]
        return [dask.delayed(method)(part, *shared) for part in self.parts]

    def _derived(self, model: Model, parts: list[Delayed]) -> "DaskRows":
        return replace(self, model=model, parts=_persist(parts, self.kept))

    def survey(self) -> Survey:
        return gather(self._each(Rows.survey), operator.add)

    def class_rows(self) -> Array:
        return gather(self._each(Rows.class_rows), operator.add)

    def typical_logs(self, columns: Array) -> Array:
        return gather(self._each(Rows.typical_logs, columns), operator.add)

    def loss(self, theta: Array) -> float:
        return gather(self._each(Rows.loss, theta), operator.add)

    def gradient(self, theta: Array) -> tuple[float, Array]:
        return gather(self._each(Rows.gradient, theta), _add_pairs)

    def gradient_terms(self, theta: Array) -> Array:
        return gather(self._each(Rows.gradient_terms, theta), operator.add)

    def product(self, theta: Array, vector: Array, limit: float) -> tuple[float, Array]:
        return gather(self._each(Rows.product, theta, vector, limit), _add_pairs)

    def intercept_product(self, theta: Array, vector: Array) -> Array:
        return gather(self._each(Rows.intercept_product, theta, vector), operator.add)

    def moments(self, theta: Array) -> Array:
        return gather(self._each(Rows.moments, theta), operator.add)

    def sketch(self, theta: Array, rates: Array, most: int, seed: int) -> None:
        return None  # A round would take no less time with one.

    def grams(self, theta: Array, request: GramRequest) -> Array:
        return gather(self._each(Rows.grams, theta, request), operator.add)

    def hessian(self, theta: Array) -> Array:
        return gather(self._each(Rows.hessian, theta), operator.add)

    def least_curvature(self, theta: Array) -> float:
        return gather(self._each(Rows.least_curvature, theta), np.minimum)

    def probability_changes(self, theta: Array, step: Array) -> Array:
        return gather(self._each(Rows.probability_changes, theta, step), np.maximum)

    def only_columns(self, columns: Array) -> "DaskRows":
        model = replace(self.model, columns=len(columns))
        return self._derived(model, self._each(Rows.only_columns, columns))

    def levelled(self, theta: Array, least: float) -> "DaskRows":
        model = replace(self.model, loss=Softmax())
        return self._derived(model, self._each(Rows.levelled, theta, least))

    def pulled_in(self, columns: Array, limits: Array) -> "DaskRows":
        return self._derived(self.model, self._each(Rows.pulled_in, columns, limits))

    def discounted(self, columns: Array, limits: Array, power: int) -> "DaskRows":
        model = replace(self.model, loss=Softmax())
        return self._derived(model, self._each(Rows.discounted, columns, limits, power))

    def loss_beyond(self, theta: Array, columns: Array, limits: Array) -> float:
        return gather(self._each(Rows.loss_beyond, theta, columns, limits), operator.add)

    def on_sample(self, share: float, function: Callable[[RowSums], Array]) -> Array:
        largest = int(np.argmax(self.sizes))
        own_share = share * sum(self.sizes) / self.sizes[largest]
        task = dask.delayed(Rows.on_sample)(self.parts[largest], own_share, constant(function))
        return gather([task], operator.add)

    def total(self, function: Callable[[Block], T], groups: Array | None = None) -> T:
        if groups is None:
            return gather(self._each(Rows.total, function), operator.add)
        shared, pieces = constant(function), np.split(groups, np.cumsum(self.sizes)[:-1])
        both = zip(self.parts, map(constant, pieces), strict=True)
        return gather([dask.delayed(Rows.total)(p, shared, own) for p, own in both], operator.add)

    def dependent_columns(self, share: float, ridge: float) -> Array:
        return np.arange(0)  # There is no row space to be had.

    def row_space(self, turned: Array | None) -> None:
        return None


def _census_and_chunk(chunk: Chunk, most_bytes: float) -> tuple[Census, Chunk | None]:
    return chunk.census(), chunk if chunk.__sizeof__() <= most_bytes else None


class DaskChunks:
    """`TrainingData` on the workers of a cluster, or behind the local scheduler."""

    def __init__(self, X: da.Array, y: Any, sample_weight: Any, counts: bool) -> None:
        pieces = with_labels(X, y, sample_weight)
        self.sizes = [size for size, _ in pieces]
        self.chunks = [dask.delayed(Chunk)(*piece, counts) for _, piece in pieces]
        self.kept = [True] * len(pieces)
        if hasattr(get_scheduler(collections=[X]), "__self__"):  # A cluster can spill to disk.
            self.chunks = list(dask.persist(*self.chunks))
            self._census = gather([chunk.census() for chunk in self.chunks], operator.add)
            return
        # Only a chunk itself knows its size in bytes, since it may be sparse.
        most_bytes = KEPT_SHARE * memory_limit() / len(pieces)
        read = dask.compute(*(dask.delayed(_census_and_chunk)(c, most_bytes) for c in self.chunks))
        self._census = reduce(operator.add, (census for census, _ in read))
        for place, (_, chunk) in enumerate(read):
            self.kept[place] = chunk is not None
            self.chunks[place] = self.chunks[place] if chunk is None else constant(chunk)

    def census(self) -> Census:
        return self._census

    def repeated(self, times: Array) -> "DaskChunks":
        other, parts = copy.copy(self), np.split(times, np.cumsum(self.sizes)[:-1])
        other.chunks = [c.repeated(constant(p)) for c, p in zip(self.chunks, parts, strict=True)]
        other._census = gather([chunk.census() for chunk in other.chunks], operator.add)
        return other

    def rows(self, plan: Plan) -> DaskRows:
        shared = constant(plan)
        parts = [chunk.rows(shared, place) for place, chunk in enumerate(self.chunks)]
        return DaskRows(plan.model, _persist(parts, self.kept), self.sizes, self.kept)


def count_right(
    predicted: da.Array, y: Any, sample_weight: Any, counts: bool, classes: Array
) -> Array:
    """`Labels.count_right` over all chunks."""
    parts = [
        dask.delayed(Labels)(labels, weights, size, counts).count_right(places, constant(classes))
        for size, (places, labels, weights) in with_labels(predicted, y, sample_weight)
    ]
    return gather(parts, operator.add)
