"""Training data that has been validated, before the classes and weights are known."""

import copy
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import sparse

from .._features import Features
from .._objective.model import Model
from .._types import Array
from . import scales
from .features import check_features, stored_bytes
from .labels import Labels
from .rows import Rows
from .sums import RowSums


@dataclass(frozen=True)
class Census:
    """What one chunk holds, or several."""

    classes: Array
    totals: Array  # the weight of each class
    rows: int
    sparse: bool
    soft: bool  # whether y is a matrix
    centre: Array | None  # see `scales.find_centre`

    def __add__(self, other: "Census") -> "Census":
        classes, places = np.unique(np.r_[self.classes, other.classes], return_inverse=True)
        heavier = self if self.totals.sum() >= other.totals.sum() else other
        return Census(
            classes,
            np.bincount(places, np.r_[self.totals, other.totals]),
            self.rows + other.rows,
            self.sparse or other.sparse,
            self.soft,
            heavier.centre,
        )


@dataclass(frozen=True)
class Plan:
    """What the whole census has decided, and every chunk must follow."""

    model: Model
    classes: Array
    class_weight: Array
    fitted: Array  # which of the classes the model has
    centre: Array | None


class TrainingData(Protocol):
    def census(self) -> Census: ...

    def rows(self, plan: Plan) -> RowSums: ...

    def repeated(self, times: Array) -> "TrainingData":
        """The same X, in which each row counts so many times."""


class Chunk:
    """`TrainingData` in memory: all the rows, or those of one Dask chunk."""

    def __init__(self, X: Any, y: Any, sample_weight: Any, counts: bool) -> None:
        self.X = check_features(X)
        self.labels = Labels(y, sample_weight, self.X.shape[0], counts)

    def __sizeof__(self) -> int:  # for Dask, which then moves the work rather than the data
        return stored_bytes(self.X)

    def census(self) -> Census:
        X, labels = self.X, self.labels
        if is_sparse := sparse.issparse(X):
            Features(X)  # This checks the structure, which SciPy's indexing trusts.
        centre = scales.find_centre(X, labels.weights)
        soft = labels.target.ndim == 2
        return Census(labels.classes, labels.totals(), X.shape[0], is_sparse, soft, centre)

    def repeated(self, times: Array) -> "Chunk":
        chunk, weights = copy.copy(self), self.labels.weights
        chunk.labels = copy.copy(self.labels)
        chunk.labels.weights = times * (1.0 if weights is None else weights)
        return chunk

    def rows(self, plan: Plan, part: int | None = None) -> Rows:
        X, centre = self.X, plan.centre
        if centre is not None and not isinstance(X, np.ndarray):
            X, centre = scales.subtract_from_sparse(X, centre), None
        target, weights = self.labels.weighted(plan.classes, plan.class_weight, plan.fitted)
        return Rows(plan.model, X, target, weights, centre, part)
