"""Dask arrays as training data: each chunk becomes a `Rows` on its worker, and only sums travel."""

import copy
import operator
import uuid
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import get_scheduler
from sklearn.utils import check_array

from ._fit.data import FLOATS, make_rows, physical_memory
from ._fit.targets import Census, Chunk, refuse_masked

FAN_IN = 16


def by_rows(X: da.Array) -> da.Array:
    """Chunks of whole rows, and of known sizes."""
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(
            f"X must be a matrix of real numbers, got {X.ndim} dimensions of {X.dtype}"
        )
    X = _sized(X).rechunk({1: -1})
    if 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}; it needs at least one row and one column")
    return X if X.dtype in FLOATS else X.astype(np.float64)


def _sized(array: da.Array) -> da.Array:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def _pieces(X: da.Array, y: Any, sample_weight: Any) -> list[tuple[Any, ...]]:
    """The chunks of X that have rows, each with its part of y and of the weights."""
    sizes = X.chunks[0]
    ends, columns = np.cumsum(sizes), []
    for name, value in ("X", X), ("y", y), ("sample_weight", sample_weight):
        if hasattr(value, "to_dask_array"):
            value = value.to_dask_array(lengths=True)
        if not isinstance(value, da.Array) and np.ndim(value) == 0:
            columns.append([value] * len(sizes))
            continue
        value = _sized(value) if isinstance(value, da.Array) else np.asanyarray(value)
        if len(value) != ends[-1]:
            raise ValueError(f"X has {ends[-1]} rows, but {name} has {len(value)}")
        if isinstance(value, da.Array):
            blocks = value.rechunk((sizes, *value.shape[1:])).to_delayed()
            columns.append(list(blocks.ravel()))
        else:
            columns.append([_constant(part) for part in np.split(value, ends[:-1])])
    return [piece for size, piece in zip(sizes, zip(*columns, strict=True), strict=True) if size]


def _constant(value: Any) -> Any:
    """One node of the graph, neither hashed nor searched."""
    return dask.delayed(value, name=f"constant-{uuid.uuid4().hex}", traverse=False)


def _total(parts: list[Any], combine: Callable[[Any, Any], Any]) -> Any:
    """Combine in a fixed tree, so that the result does not depend on the order of arrival."""
    fold = partial(reduce, combine)
    while len(parts) > FAN_IN:
        parts = [dask.delayed(fold)(parts[i : i + FAN_IN]) for i in range(0, len(parts), FAN_IN)]
    # What comes off the network may be read-only and misaligned, and one part alone is not added.
    return copy.deepcopy(fold(dask.compute(*parts, optimize_graph=False)))


def _chunk(X: Any, y: Any, sample_weight: Any) -> Chunk:
    refuse_masked(X, "X")
    return Chunk(
        check_array(X, accept_sparse="csr", dtype=FLOATS, ensure_all_finite=False), y, sample_weight
    )


def _add(a: Any, b: Any) -> Any:
    return tuple(map(operator.add, a, b)) if isinstance(a, tuple) else a + b


class DistributedRows:
    """Has the methods of `Rows`. Each call is one round over the workers."""

    latency = 1e9  # of a round, in multiplications that could have been done meanwhile

    def __init__(self, parts: list[Any], largest: int) -> None:
        self.parts, self.largest = parts, largest

    def on_largest_part(self, function: Callable[..., Any], *args: Any) -> Any:
        return _total([dask.delayed(function)(self.parts[self.largest], *args)], _add)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        def over_workers(*args: Any) -> Any:
            shared = [_constant(arg) for arg in args]
            parts = [getattr(part, method)(*shared) for part in self.parts]
            return _total(parts, np.maximum if method == "movement" else _add)

        return over_workers


class Distributed:
    """The counterpart of `InMemory`."""

    def __init__(self, X: da.Array, y: Any, sample_weight: Any) -> None:
        # A cluster can spill what it holds. One process that cannot hold X reads it every round.
        cluster = hasattr(get_scheduler(collections=[X]), "__self__")
        self.keeps = cluster or X.nbytes < physical_memory() / 2
        self.largest = int(np.argmax([size for size in X.chunks[0] if size]))
        self.chunks = self._kept([dask.delayed(_chunk)(*p) for p in _pieces(X, y, sample_weight)])

    def _kept(self, parts: list[Any]) -> list[Any]:
        return list(dask.persist(*parts)) if self.keeps else parts

    def census(self) -> Census:
        return _total([chunk.census() for chunk in self.chunks], operator.add)

    def rows(self, *args: Any) -> DistributedRows:
        shared = [_constant(arg) for arg in args]
        parts = [dask.delayed(make_rows)(chunk, *shared, i) for i, chunk in enumerate(self.chunks)]
        return DistributedRows(self._kept(parts), self.largest)


def map_rows(function: Callable[..., Any], X: da.Array, width: int, *args: Any) -> da.Array:
    """A lazy array of `width` columns: function(chunk, *args) for each chunk."""
    empty = function(np.empty((0, X.shape[1]), X.dtype), *args)
    return X.map_blocks(
        lambda chunk: function(chunk, *args), chunks=(X.chunks[0], width), meta=empty
    )


def sum_rows(
    function: Callable[..., Any], X: da.Array, y: Any, sample_weight: Any, *args: Any
) -> Any:
    """The sum of function(chunk, its y, its weights, *args) over the chunks."""
    return _total([dask.delayed(function)(*p, *args) for p in _pieces(X, y, sample_weight)], _add)
