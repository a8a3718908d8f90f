"""Validates y and the weights."""

from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array, column_or_1d

from .._types import Array
from . import frames
from .features import Matrix, refuse_masked, to_csr

SUM_TOLERANCE = 0.1  # Published probabilities are often rounded to a digit or two.
MATRIX_RULE = (
    "A matrix y must hold each row's probabilities, with a column for each class. Multilabel and "
    "multi-output targets are not supported: fit a model to each column. If y holds counts, pass "
    "counts=True"
)


class Labels:
    """The checked labels and weights of some rows.

    `target` holds each row's place in `classes` or, if y is a matrix, its probabilities or counts.
    """

    target: Matrix

    def __init__(self, y: Any, sample_weight: Any, rows: int, counts: bool) -> None:
        y = _shaped(y, rows)
        if y.ndim == 2:
            self.classes, self.target = np.arange(y.shape[1]), _checked_matrix(y, counts)
        else:
            self.classes, self.target = _encode(y)
        self.weights = _checked_weights(sample_weight, rows)

    def totals(self) -> Array:
        """The weight of each class."""
        if self.target.ndim == 1:
            return np.bincount(self.target, self.weights).astype(float)
        return _scale_rows(self.target, self.weights).sum(axis=0)

    def likeliest(self) -> Array:
        """Each row's label or, if y is a matrix, the place of its largest entry."""
        return self.classes[self.target] if self.target.ndim == 1 else self.target.argmax(axis=1)

    def weighted(
        self, classes: Array, class_weight: Array, fitted: Array
    ) -> tuple[Matrix, Array | None]:
        """The target of a model that has only the `fitted` classes, and each row's whole weight.

        That target holds int32 labels, or rows that sum to 1.
        """
        if self.target.ndim == 2:
            target = self.target[:, fitted] * class_weight[fitted]
            weights = target.sum(axis=1)
            target = _scale_rows(target, 1 / np.where(weights > 0, weights, 1))
        else:
            places = np.searchsorted(classes, self.classes)
            among_fitted = np.maximum(np.cumsum(fitted, dtype=np.int32) - 1, 0)[places]
            same = len(classes) == len(self.classes) and fitted.all()
            target = self.target if same else among_fitted[self.target]
            if self.weights is None and (class_weight == 1).all():
                return target, None
            weights = class_weight[places][self.target]
        return target, weights if self.weights is None else weights * self.weights

    @np.errstate(under="ignore", over="ignore")  # The caller refuses an infinite total.
    def count_right(self, predicted: Array, classes: Array) -> Array:
        """The weight of the rows whose class is classes[predicted], and that of all rows."""
        if self.target.ndim == 1:
            if isinstance(self.classes[0], str) != isinstance(classes[0], str):
                raise ValueError(
                    f"y has labels like {self.classes[0]!r}, "
                    f"but the classes are like {classes[0]!r}"
                )
            right = classes[predicted] == self.classes[self.target]
        elif len(self.classes) == len(classes):
            right = self.target[np.arange(len(predicted)), predicted]
        else:
            raise ValueError(
                f"y has {len(self.classes)} columns; expected one for each of "
                f"{len(classes)} classes"
            )
        right = right if self.weights is None else right * self.weights
        return np.array([right.sum(), self.totals().sum()])


def in_class_order(y: Any, classes: Array | None = None) -> tuple[Any, Array | None]:
    """If y is a DataFrame with a column for each class: y with sorted columns, and their names.

    Given a model's `classes`, columns that have none of their names keep their order.
    """
    if not frames.is_frame(y) or len(y.columns) < 2:
        return y, None
    names = np.asarray(y.columns)
    distinct, order = sorted_distinct(names), np.argsort(names)
    if len(distinct) < len(names):
        raise ValueError(f"y has two columns of one name, among {names.tolist()}")
    if classes is not None and classes.dtype.kind == names.dtype.kind in "mM":
        unit = np.result_type(names, classes)  # Dates in different units would not match.
        names, classes = names.astype(unit), classes.astype(unit)
    if classes is not None and (given := set(names.tolist())) != (known := set(classes.tolist())):
        if given & known and given != set(range(len(names))) != known:
            raise ValueError(f"y has the columns {names.tolist()}, but the classes are {classes}")
        return y, None
    return getattr(y, "iloc", y)[:, order.tolist()], distinct


def _shaped(y: Any, rows: int) -> Any:
    """A vector of labels, or a matrix with several columns."""
    refuse_masked(y, "y")
    if sparse.issparse(y):
        array = sparse.csr_array(to_csr(y, "y"))
        array = array.toarray() if array.shape[1:] in ((), (1,)) else array
    else:
        array = np.asarray(y)
    if array.shape[:1] != (rows,):
        raise ValueError(f"X and y have inconsistent lengths: {rows} rows, and shape {array.shape}")
    if array.dtype.kind == "U" and not isinstance(y, np.ndarray):  # NumPy turns NaN into text.
        refuse_missing(np.asarray(y, object))
    plain = array.ndim == 1 or (array.ndim == 2 and array.shape[1] > 1)
    return array if plain else column_or_1d(array, warn=True)


def _checked_matrix(y: Any, counts: bool) -> Matrix:
    if frames.what_is_wrong(y.data if sparse.issparse(y) else y):
        raise ValueError(f"y has {y.shape[1]} columns, and not of real numbers. {MATRIX_RULE}")
    y = check_array(y, accept_sparse="csr", dtype=np.float64, input_name="y")
    if (lowest := (y.data if sparse.issparse(y) else y).min(initial=0)) < 0:
        raise ValueError(f"y holds {lowest}, but entries must not be negative. {MATRIX_RULE}")
    sums = y.sum(axis=1)
    # Rounding the distance lets a sum such as 0.4 + 0.4 + 0.3 count as within the tolerance.
    if not counts and (wrong := abs(sums - 1).round(6) > SUM_TOLERANCE).any():
        raise ValueError(f"a row of y sums to {sums[wrong.argmax()]:g}, not to 1. {MATRIX_RULE}")
    return y


def _scale_rows(matrix: Matrix, factors: Array | None) -> Matrix:
    scaled = matrix if factors is None else matrix * factors[:, None]
    return scaled if isinstance(scaled, np.ndarray) else sparse.csr_array(scaled)


def refuse_missing(y: Array, name: str = "y") -> None:
    try:
        missing = not (y == y).all() or (y.dtype == object and np.equal(y, None).any())  # type: ignore[call-overload]
    except TypeError:  # pandas' NA is neither equal nor unequal to itself.
        missing = True
    if y.dtype.kind == "T" and hasattr(y.dtype, "na_object") and not missing:
        return refuse_missing(y.astype(object), name)
    if missing:
        raise ValueError(f"Input {name} contains NaN or other missing labels; drop those rows")


def sorted_distinct(labels: Array, name: str = "y") -> Array:
    try:
        return np.unique(labels)
    except TypeError as error:
        raise ValueError(f"{name} mixes labels that cannot be compared: {error}") from None


def _encode(y: Array) -> tuple[Array, Array]:
    """The sorted classes, and each row's place among them."""
    if y.dtype.kind in "iu" and 0 <= y.min() <= y.max() < min(len(y), 2**31):  # no need to sort
        present = np.bincount(y.astype(np.intp, copy=False)) > 0
        return np.flatnonzero(present).astype(y.dtype), (np.cumsum(present, dtype=np.int32) - 1)[y]
    if y.dtype.kind not in "biuSU":
        refuse_missing(y)
    classes = sorted_distinct(y)
    if y.dtype.kind in "fcO" and isinstance(classes[0], Number):
        values = check_array(classes.tolist(), ensure_2d=False, input_name="y")
        if (fractions := values % 1 != 0).any():
            raise ValueError(
                f"Unknown label type: continuous. y holds {values[fractions][0]}, "
                "but a classifier needs discrete classes"
            )
    return classes, np.searchsorted(classes, y).astype(np.int32)


def _checked_weights(sample_weight: Any, rows: int) -> Array | None:
    if sample_weight is None:
        return None
    refuse_masked(sample_weight, "sample_weight")
    weights = np.asarray(sample_weight)
    if frames.what_is_wrong(weights):
        raise ValueError(f"sample_weight must hold real numbers, got {weights.flat[:1]}")
    weights = np.full(rows, weights) if weights.ndim == 0 else weights
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}; expected ({rows},)")
    if weights.min() < 0:
        raise ValueError(f"sample_weight holds {weights.min()}; weights must not be negative")
    return weights
