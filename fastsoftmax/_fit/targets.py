"""From the y and the weights that users give to what `Rows` takes, one chunk at a time."""

from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from .model import Array
from .rows import stored_bytes


@dataclass
class Census:
    """What one chunk holds, or several."""

    classes: Array
    totals: Array  # the weight of each class
    rows: int
    entries: int
    sparse: bool
    centre: Array | None  # near the mean of a dense X, if that is far from 0; it need not be exact

    def __add__(self, other: "Census") -> "Census":
        classes, where = np.unique(np.r_[self.classes, other.classes], return_inverse=True)
        totals = np.bincount(where, np.r_[self.totals, other.totals])
        sparse = self.sparse or other.sparse
        heavier = self if self.totals.sum() >= other.totals.sum() else other
        return Census(
            classes,
            totals,
            self.rows + other.rows,
            self.entries + other.entries,
            sparse,
            None if sparse else heavier.centre,
        )


def refuse_masked(value: Any, name: str) -> None:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them or drop those rows")


def check_target(y: Any, rows: int) -> Array:
    """A vector of labels, or a matrix with several columns."""
    refuse_masked(y, "y")
    array = y.toarray() if sparse.issparse(y) else np.asarray(y)
    if array.shape[:1] != (rows,):
        raise ValueError(f"X and y have inconsistent lengths: {rows} rows, and shape {array.shape}")
    if isinstance(y, list) and array.dtype.kind == "U" and any(label != label for label in y):
        raise ValueError("y has missing labels (NaN)")
    plain = array.ndim == 1 or (array.ndim == 2 and array.shape[1] > 1)
    return array if plain else column_or_1d(array, warn=True)


def check_weights(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    refuse_masked(sample_weight, "sample_weight")
    if np.ndim(sample_weight := np.asarray(sample_weight)) == 0:
        sample_weight = np.full(rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({rows},)")
    if weights.min() < 0:
        raise ValueError(f"sample_weight holds {weights.min()}; weights must not be negative")
    return weights


class Chunk:
    """Some rows of a checked X, with their labels or counts and their weights."""

    def __init__(self, X: Any, y: Any, sample_weight: Any) -> None:
        y = check_target(y, X.shape[0])
        if y.ndim == 2:
            self.target = check_array(y, dtype=np.float64, input_name="y")
            if self.target.min() < 0:
                raise ValueError(
                    f"y holds {y.min()}; probabilities and counts must not be negative"
                )
            self.classes = np.arange(y.shape[1])
        else:
            self.classes, self.target = encode(y)
        self.X, self.weights = X, check_weights(sample_weight, len(y))

    def __sizeof__(self) -> int:  # for Dask, which then moves the work rather than the data
        return stored_bytes(self.X)

    def census(self) -> Census:
        X, weights = self.X, self.weights
        if self.target.ndim == 1:
            totals = np.bincount(self.target, weights).astype(float)
        else:
            totals = np.einsum(
                "ik,i->k", self.target, np.ones(len(self.target)) if weights is None else weights
            )
        if hasattr(X, "nnz"):
            return Census(self.classes, totals, X.shape[0], X.nnz, True, None)
        counted = (
            np.arange(len(X)) if weights is None or not weights.any() else np.flatnonzero(weights)
        )
        sample = np.sort(X[counted[:: len(counted) // 15 + 1]], axis=0)
        median = sample[len(sample) // 2].astype(float)
        far = (abs(median) / 2 > sample[-1] - sample[0]).any()
        return Census(self.classes, totals, len(X), X.size, False, median if far else None)

    def weighted(self, classes: Array, class_weight: Array) -> tuple[Array, Array | None]:
        """Labels among all classes, or soft labels that sum to 1, and the rows' whole weights."""
        if self.target.ndim == 1:
            target = self.target
            if len(classes) > len(self.classes):
                target = np.searchsorted(classes, self.classes).astype(np.int32)[target]
            if self.weights is None and (class_weight == 1).all():
                return target, None
            weights = class_weight[target]
        else:
            target = self.target * class_weight
            weights = target.sum(axis=1)
            target /= np.where(weights > 0, weights, 1)[:, None]
        return target, weights if self.weights is None else weights * self.weights


def encode(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's index among them."""
    if y.dtype.kind in "iu" and 0 <= y.min() <= y.max() < min(len(y), 2**31):  # no need to sort
        present = np.bincount(y.astype(np.intp, copy=False)) > 0
        return np.flatnonzero(present).astype(y.dtype), (np.cumsum(present, dtype=np.int32) - 1)[y]
    try:
        classes = np.unique(y)
    except TypeError as error:
        raise ValueError(
            f"y mixes labels that cannot be compared, or has missing ones: {error}"
        ) from None
    if y.dtype.kind in "fcO" and isinstance(classes[0], Number):
        values = check_array(classes.tolist(), ensure_2d=False, input_name="y")
        check_classification_targets(np.repeat(values, 3))
    return classes, np.searchsorted(classes, y).astype(np.int32)


def count_right(index: Array, y: Any, sample_weight: Any, classes: Array) -> Array:
    """The weight of the rows whose class is classes[index], and of all rows."""
    y, weights = check_target(y, len(index)), check_weights(sample_weight, len(index))
    if y.ndim == 1:
        if isinstance(y[0], str) != isinstance(classes[0], str):
            raise ValueError(f"y has labels like {y[0]!r}, but the classes are like {classes[0]!r}")
        right, mass = classes[index] == y, np.ones(len(y))
    elif y.shape[1] == len(classes):
        right, mass = y[np.arange(len(y)), index], y.sum(axis=1)
    else:
        raise ValueError(
            f"y has {y.shape[1]} columns; expected one for each of {len(classes)} classes"
        )
    return (np.array([right, mass], float) * (1 if weights is None else weights)).sum(axis=1)
