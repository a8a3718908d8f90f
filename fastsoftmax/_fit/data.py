"""Training data in memory. `fastsoftmax._dask` has the same interface for Dask arrays."""

import os
from typing import Any

import numpy as np

from .model import Array, Model
from .rows import Rows
from .targets import Census, Chunk

FLOATS = (np.float64, np.float32)


def physical_memory() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def make_rows(
    chunk: Chunk,
    model: Model,
    classes: Array,
    class_weight: Array,
    centre: Array | None,
    part: int | None = None,
) -> Rows:
    return Rows(model, chunk.X, *chunk.weighted(classes, class_weight), centre, part)


class InMemory:
    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        self.chunk = Chunk(X, y, sample_weight)

    def census(self) -> Census:
        return self.chunk.census()

    def rows(self, *args: Any) -> Any:
        return make_rows(self.chunk, *args)
