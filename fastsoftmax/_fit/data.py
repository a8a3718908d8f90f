"""Training data in memory. `fastsoftmax._dask` has the same interface for Dask arrays."""

from typing import Any

from .model import Array, Model
from .rows import Rows
from .targets import Census, Chunk


def make_rows(
    chunk: Chunk, model: Model, classes: Array, class_weight: Array, centre: Array | None
) -> Rows:
    return Rows(model, chunk.X, *chunk.weighted(classes, class_weight), centre)


class InMemory:
    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        self.chunk = Chunk(X, y, sample_weight)

    def census(self) -> Census:
        return self.chunk.census()

    def rows(self, *args: Any) -> Any:
        return make_rows(self.chunk, *args)
