cimport numpy as cnp

from .kernels cimport fs_kernels, fs_lines, fs_sparse, fs_view


cdef struct Matrix:
    Py_ssize_t rows, columns, entries
    fs_view dense  # no data if the matrix is sparse
    fs_sparse csr
    fs_view centre  # subtracted from every row of a dense matrix, if it has data


cdef class Features:
    cdef Matrix matrix
    cdef object source, centre


cdef fs_view view_of(cnp.ndarray array) except *
cdef fs_sparse csr_rows(const Matrix *x, Py_ssize_t first, Py_ssize_t count) noexcept nogil
cdef void copy_rows(
    const fs_kernels *kernels, const Matrix *x, Py_ssize_t first, Py_ssize_t count,
    fs_view centre, fs_view to,
) noexcept nogil
cdef void copy_listed_rows(
    const fs_kernels *kernels, const Matrix *x, const Py_ssize_t *rows, Py_ssize_t count,
    fs_view centre, fs_view to,
) noexcept nogil
