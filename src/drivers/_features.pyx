"""The matrix X, dense or CSR, read where it lies."""

import numpy as np

from ._arrays cimport as_floats, type_of
from .kernels cimport FS_F32, FS_F64, FS_I32, FS_I64, fs_copy, fs_flipped, fs_shifted, no_view

cnp.import_array()


cdef fs_view view_of(cnp.ndarray array) except *:
    """A vector is seen as one column."""
    if array is None:
        return no_view()
    return fs_view(
        array.data, array.strides[0], array.strides[1] if array.ndim > 1 else 0, type_of(array)
    )


cdef class Features:
    """Features(X, centre=None): a matrix whose structure is safe to follow through pointers."""

    def __cinit__(self, X, centre=None):
        cdef cnp.ndarray array
        self.matrix.rows, self.matrix.columns = X.shape
        if hasattr(X, "indptr"):
            self.source = read_csr(X, &self.matrix)
        else:
            self.source = array = as_floats(X, "X")
            self.matrix.dense, self.matrix.entries = view_of(array), array.size
        if centre is not None:
            self.centre = array = plain(centre, np.float64)
            self.matrix.centre = fs_flipped(view_of(array))

    def rows(self, Py_ssize_t first, Py_ssize_t count):
        """A view of `count` rows from `first`, or of as many as there are."""
        cdef Features part = Features(np.empty((0, 0)))
        part.matrix, part.source, part.centre = self.matrix, self.source, self.centre
        part.matrix.rows = count = min(count, self.matrix.rows - first)
        part.matrix.entries = <Py_ssize_t>(<double>self.matrix.entries / self.matrix.rows * count)
        part.matrix.dense = fs_shifted(self.matrix.dense, first, 0)
        if self.matrix.dense.data == NULL:
            part.matrix.csr = csr_rows(&self.matrix, first, count)
        return part


cdef cnp.ndarray plain(array, dtype):
    cdef int flags = cnp.NPY_ARRAY_IN_ARRAY | cnp.NPY_ARRAY_FORCECAST
    return cnp.PyArray_FROM_OTF(array, np.dtype(dtype).num, flags)


cdef tuple read_csr(X, Matrix *matrix):
    index = np.int32 if X.indptr.dtype == X.indices.dtype == np.int32 else np.int64
    cdef cnp.ndarray starts = plain(X.indptr, index)
    cdef cnp.ndarray columns = plain(X.indices, index)
    cdef cnp.ndarray values = plain(X.data, np.float32 if X.dtype == np.float32 else np.float64)
    if (
        len(starts) != matrix.rows + 1
        or starts[0] < 0
        or starts[matrix.rows] > min(len(columns), len(values))
        or (starts[1:] < starts[:matrix.rows]).any()
    ):
        raise ValueError("X is a corrupt sparse matrix: its indptr does not fit its entries")
    used = columns[starts[0]:starts[matrix.rows]]
    if used.size and used.view(f"u{used.itemsize}").max() >= matrix.columns:
        raise ValueError(f"X is a corrupt sparse matrix: it has only {matrix.columns} columns")
    matrix.entries = used.size
    matrix.csr = fs_sparse(
        matrix.rows, starts.data, columns.data, values.data, type_of(starts), type_of(values), 0, 0
    )
    return starts, columns, values


cdef fs_sparse csr_rows(const Matrix *x, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    cdef fs_sparse part = x.csr
    part.rows, part.starts = count, x.csr.starts + first * (8 if part.index_type == FS_I64 else 4)
    return part


cdef inline Py_ssize_t index_at(const char *array, Py_ssize_t i, int type) noexcept nogil:
    return (<cnp.int32_t *>array)[i] if type == FS_I32 else (<cnp.int64_t *>array)[i]


cdef void add_entries(const fs_sparse *x, Py_ssize_t row, fs_view to) noexcept nogil:
    cdef double value
    cdef char *cell
    cdef Py_ssize_t start = index_at(x.starts, row, x.index_type)
    for at in range(start, index_at(x.starts, row + 1, x.index_type)):
        value = (<float *>x.values)[at] if x.value_type == FS_F32 else (<double *>x.values)[at]
        cell = to.data + index_at(x.columns, at, x.index_type) * to.step
        if to.type == FS_F32:
            (<float *>cell)[0] += <float>value
        else:
            (<double *>cell)[0] += value


cdef void copy_rows(
    const fs_kernels *kernels, const Matrix *x, Py_ssize_t first, Py_ssize_t count,
    fs_view centre, fs_view to,
) noexcept nogil:
    """Write some rows, less `centre`, to a dense buffer of either order and of padded lines."""
    cdef double zero = 0
    cdef fs_copy copy = fs_copy(
        count, x.columns, fs_shifted(x.dense, first, 0), no_view(),
        fs_shifted(centre, first, 0), 0,
    )
    cdef Py_ssize_t pitch = to.line
    if x.dense.data == NULL:
        copy.array = fs_view(<char *>&zero, 0, 0, FS_F64)
    if to.step != kernels.size:
        copy.lines, copy.length, pitch = x.columns, count, to.step
        copy.array, copy.centre = fs_flipped(copy.array), fs_flipped(copy.centre)
    kernels.gather(&copy, fs_lines(to.data, pitch // kernels.size))
    if x.dense.data == NULL:
        for i in range(count):
            add_entries(&x.csr, first + i, fs_shifted(to, i, 0))


cdef void copy_listed_rows(
    const fs_kernels *kernels, const Matrix *x, const Py_ssize_t *rows, Py_ssize_t count,
    fs_view centre, fs_view to,
) noexcept nogil:
    """Like `copy_rows`, for the rows in a list. Those that follow one another go together."""
    cdef Py_ssize_t i = 0, run
    while i < count:
        run = 1
        while i + run < count and rows[i + run] == rows[i] + run:
            run += 1
        copy_rows(kernels, x, rows[i], run, centre, fs_shifted(to, i, 0))
        i += run
