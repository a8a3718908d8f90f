"""Dask collections as chunks of whole rows. Each is validated on its worker."""

import uuid
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from .._types import Array
from . import frames
from .features import check_features, result_type, to_csr


def by_rows(X: Any) -> da.Array:
    """A Dask array or DataFrame as an array whose chunks are whole rows. Nothing is computed."""
    if frames.is_frame(X):
        frames.check_columns(X._meta, "X", ValueError)
        shape, dtype = (np.nan, len(X.columns)), result_type(X)
        parts = [dask.delayed(_from_partition)(part) for part in X.to_delayed()]
        X = da.concatenate([da.from_delayed(part, shape, dtype) for part in parts])
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X has shape {X.shape}; it must be a matrix with rows and columns")
    if wrong := frames.what_is_wrong(np.empty(0, X.dtype)):
        raise ValueError(f"X holds {wrong}")
    return (sized(X) if np.isnan(X.shape[1]) else X).rechunk({1: -1})


def _from_partition(frame: Any) -> Any:
    return check_features(frame) if len(frame) else np.empty(frame.shape)


def sized(array: da.Array) -> da.Array:
    return array.copy().compute_chunk_sizes() if np.isnan(array.shape).any() else array


def constant(value: object) -> Delayed:
    """One node of the graph, neither hashed nor searched."""
    return dask.delayed(value, name=f"constant-{uuid.uuid4().hex}", traverse=False)


def with_labels(X: da.Array, y: Any, sample_weight: Any) -> list[tuple[int, tuple[Delayed, ...]]]:
    """For each chunk that has rows: their number, and its part of X, y and the weights."""
    X = sized(X)
    sizes = X.chunks[0]
    if not sum(sizes):
        raise ValueError(f"X has shape {X.shape}; it must be a matrix with rows and columns")
    named = {"X": X, "y": y, "sample_weight": sample_weight}
    pieces = zip(*(_split(value, name, sizes) for name, value in named.items()), strict=True)
    return [(size, piece) for size, piece in zip(sizes, pieces, strict=True) if size]


def _from_series_or_frame(value: Any) -> da.Array:
    """Dask's own `to_dask_array` warns of pandas' extension types, which include its strings."""
    parts, empty = value.to_delayed(), np.asarray(value._meta)
    lengths = dask.compute(*map(dask.delayed(len), parts))
    arrays = [
        da.from_delayed(dask.delayed(np.asarray)(part), (length, *empty.shape[1:]), meta=empty)
        for part, length in zip(parts, lengths, strict=True)
    ]
    return da.concatenate(arrays)


def _split(value: Any, name: str, sizes: tuple[int, ...]) -> list[Delayed]:
    if hasattr(value, "to_dask_array"):
        value = _from_series_or_frame(value)
    if isinstance(value, da.Array):
        value = sized(value)
    elif sparse.issparse(value):
        value = to_csr(value, name)
    elif np.ndim(value) == 0:
        return [constant(value)] * len(sizes)
    elif not isinstance(value, list):  # NumPy would turn a NaN among strings into text.
        value = np.asanyarray(value)
    if (length := len(value) if isinstance(value, list) else value.shape[0]) != sum(sizes):
        raise ValueError(f"X has {sum(sizes)} rows, but {name} has {length}")
    if isinstance(value, da.Array):
        return list(value.rechunk((sizes, *value.shape[1:])).to_delayed().ravel())
    ends = np.cumsum(sizes)
    return [constant(value[end - size : end]) for size, end in zip(sizes, ends, strict=True)]


def map_rows(function: Callable[[Any], Array], X: da.Array, empty: Array) -> da.Array:
    """A function of each chunk, lazily. `empty` is its result for a chunk without rows."""
    if empty.ndim == 1:  # To drop an axis, older releases of Dask take every chunk for dense.
        return map_rows(lambda chunk: function(chunk)[:, None], X, empty[:, None])[:, 0]
    return X.map_blocks(
        lambda chunk: function(chunk) if chunk.shape[0] else empty,
        chunks=(X.chunks[0], empty.shape[1]),
        name=f"predictions-{uuid.uuid4().hex}",
        meta=empty,
    )
