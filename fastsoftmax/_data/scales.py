"""Where the columns of X lie and how large they typically are, whatever outliers they hold."""

import numpy as np
from scipy import sparse

from .._types import Array
from .features import Matrix

SAMPLE_ROWS = 15  # enough for a rough median, and few enough to cost nothing
TRIMMED = 7  # One row in this many is left off each end of the sample's range.
# A column is centred if its median is this many ranges from 0. Nearer ones lose under two digits.
FAR_FROM_ZERO = 8
COUNTED_AT_ONCE = 2**18  # indices, which `bincount` copies
OUTLIER_SHARE, FEWEST_OUTLIERS = 0.05, 3  # of its largest entries, which do not set a column's size


def stored(X: Matrix) -> Array:
    return X if isinstance(X, np.ndarray) else X.data


def stored_by_column(X: Matrix) -> Array | int:
    if isinstance(X, np.ndarray):
        return len(X)
    counts, size = np.zeros(X.shape[1], np.intp), max(COUNTED_AT_ONCE, X.shape[1])
    for first in range(0, X.nnz, size):
        counts += np.bincount(X.indices[first : min(first + size, X.nnz)], minlength=len(counts))
    return counts


def least_positive(values: Array) -> float:
    return float(values.min(initial=np.inf, where=values > 0))


def largest_usual(count: int) -> int:
    """The place, among so many sorted magnitudes, of the largest that is surely not an outlier."""
    return max(count - 1 - max(FEWEST_OUTLIERS, int(OUTLIER_SHARE * count)), 0)


def find_centre(X: Matrix, weights: Array | None) -> Array | None:
    """What to subtract from the columns that lie far from 0, if any do. It need not be exact."""
    counted = range(X.shape[0]) if weights is None or not weights.any() else weights.nonzero()[0]
    sample = X[np.asarray(counted[:: len(counted) // SAMPLE_ROWS + 1])]
    columns: Array | slice = slice(None)
    if not isinstance(sample, np.ndarray):
        # A sparse matrix is centred in a copy, which a flag that is mostly 1 is not worth.
        columns, counts = np.unique(sample.indices[sample.data != 1], return_counts=True)
        columns = columns[2 * counts > sample.shape[0]]
        if not len(columns):
            return None
        sample = sample[:, columns].toarray()
    sample, ends = np.sort(sample, axis=0), len(sample) // TRIMMED
    median = sample[len(sample) // 2]
    far = abs(median) / FAR_FROM_ZERO > sample[-1 - ends] - sample[ends]
    if not far.any():
        return None
    centre = np.zeros(X.shape[1])
    centre[columns] = np.where(far, median, 0)
    return centre


def subtract_from_sparse(X: sparse.csr_array, centre: Array) -> sparse.csr_array:
    ones = sparse.csr_array(np.ones((X.shape[0], 1)))
    return sparse.csr_array(X - ones @ sparse.csr_array(centre[None]))


def smallest_in_sample(X: Matrix, centre: Array | None) -> Array:
    if not isinstance(X, np.ndarray):
        return np.array([least_positive(abs(X.data[:: X.shape[0] // SAMPLE_ROWS + 1]))])
    sample = X[:: len(X) // SAMPLE_ROWS + 1]
    sizes = abs(sample if centre is None else sample - centre)
    least = sizes.min(axis=0, initial=np.inf, where=sizes > 0).astype(float)
    return np.where(least < np.inf, least, least.min(initial=np.inf))


def typical_logs(X: Matrix, centre: Array | None, columns: Array) -> Array:
    """See `RowSums.typical_logs`."""
    if isinstance(X, np.ndarray):
        entries = (X[:, j] - (0 if centre is None else centre[j]) for j in columns)
    else:
        part = X[:, columns].tocsc()
        entries = (values for values in np.split(part.data, part.indptr[1:-1]))
    result = np.zeros((2, len(columns)))
    for place, values in enumerate(entries):
        if count := len(sizes := abs(values[values != 0])):
            usual = max(largest_usual(count), (count - 1) // 2)
            result[:, place] = count, count * np.log(np.partition(sizes, usual)[usual])
    return result


def excess(X: Matrix, centre: Array | None, columns: Array, limits: Array) -> Array:
    """By what factor each row exceeds the limits of these columns, or 1 if it does not."""
    if isinstance(X, np.ndarray):
        factors = np.ones(len(X))
        for j, limit in zip(columns, limits, strict=True):
            np.maximum(
                factors, abs(X[:, j] - (0 if centre is None else centre[j])) / limit, out=factors
            )
        return factors
    shares = sparse.csr_array(abs(X[:, columns])) * (1 / limits)
    return np.maximum(shares.max(axis=1).toarray().ravel(), 1)


def divided(X: Matrix, centre: Array | None, factors: Array) -> Matrix:
    """A float64 copy of X less its centre, with each row divided by its factor."""
    if isinstance(X, np.ndarray):
        return (X if centre is None else X - centre) / factors[:, None]
    return sparse.csr_array(sparse.csr_array(X) * (1 / factors)[:, None])
