"""Validates X, for fits, predictions and Dask chunks alike."""

import copy
from numbers import Number
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._types import Array, FloatType
from . import frames

Matrix: TypeAlias = Array | sparse.csr_array
FLOATS = (np.dtype(np.float64), np.dtype(np.float32))
PLAIN = (np.ndarray, sparse.csr_array, sparse.csr_matrix)


def is_plain(X: Any) -> bool:
    """Whether compiled code can read X as it is. `Features` checks a CSR matrix's structure."""
    return type(X) in PLAIN and X.ndim == 2 and X.dtype in FLOATS and 0 not in X.shape


def check_features(X: Any) -> Matrix:
    """X as an array or CSR matrix, in the narrowest float that holds it exactly.

    It is not searched for NaN or infinity: the passes over it notice those at no cost.
    """
    if is_plain(X):
        return X
    refuse_masked(X, "X")
    if frames.is_frame(X):
        X = _from_frame(X)
    if sparse.issparse(X):
        X = to_csr(X, "X")
        values = X.data
    else:
        X = values = X if isinstance(X, np.ndarray) else np.asarray(X)
    if wrong := frames.what_is_wrong(values):
        raise ValueError(f"{_culprit(X)} holds {wrong}")
    dtype = np.float32 if frames.fits_float32(values) else np.float64
    return check_array(X, accept_sparse="csr", dtype=dtype, ensure_all_finite=False, input_name="X")


def result_type(X: Any) -> FloatType:
    """The type of predictions for X: float32 only if the user holds it as NumPy's float32."""
    dtypes = set(X.dtypes) if frames.is_frame(X) else {getattr(X, "dtype", None)}
    plain = all(isinstance(d, np.dtype) and d.kind in "biuf" and d.isnative for d in dtypes)
    return np.float32 if dtypes and plain and np.result_type(*dtypes) == np.float32 else np.float64


def refuse_masked(value: Any, name: str) -> None:
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; fill them or drop those rows")


def to_csr(X: Any, name: str) -> sparse.csr_array:
    """Any sparse matrix as CSR. SciPy's conversions trust the indices, so check those first."""
    try:
        if X.format == "coo":
            X = sparse.coo_array((X.data, X.coords), X.shape)
        elif hasattr(X, "check_format"):
            X = _checked_compressed(X)
        return _checked_compressed(X.tocsr())
    except ValueError as error:
        raise ValueError(f"{name} is a corrupt sparse matrix: {error}") from None


def _checked_compressed(X: Any) -> Any:
    X = copy.copy(X)  # The check replaces the matrix's arrays by tidier ones.
    X.check_format(full_check=True)
    if X.nnz == 0 and X.indptr.any():  # SciPy checks no further if there seem to be no entries.
        raise ValueError("its indptr does not rise")
    return X


def stored_bytes(X: Matrix) -> int:
    return int(X.nbytes if isinstance(X, np.ndarray) else X.data.nbytes + X.indices.nbytes)


def _is_sparse_about_zero(dtype: object) -> bool:
    """Columns that are sparse about any other value are not a sparse matrix."""
    fill = getattr(dtype, "fill_value", None)
    return isinstance(fill, Number | np.bool_) and not fill


def _from_frame(frame: Any) -> Any:
    frames.check_columns(frame, "X", ValueError)
    if not len(frame.columns):
        return np.empty(frame.shape)
    if all(map(_is_sparse_about_zero, dtypes := set(frame.dtypes))):
        if len(dtypes) > 1:  # pandas would take flags beside numbers for objects.
            frame = frame.astype(type(dtypes.pop())(np.float64, 0))
        return frame.sparse.to_coo()
    wide = (place for place, dtype in enumerate(frame.dtypes) if dtype != FLOATS[1])
    narrow = all(frames.fits_float32(frames.column(frame, place)) for place in wide)
    return frames.frame_as(frame, np.float32 if narrow else np.float64)


def _culprit(X: Any) -> str:
    """Which part of X holds something other than numbers."""
    if X.dtype != object or X.ndim != 2:
        return "X"
    return f"column {next(j for j, c in enumerate(X.T) if frames.what_is_wrong(c))} of X"
