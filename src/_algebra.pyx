"""Linear algebra for the solver, on the kernels of algebra.h."""

import numpy as np

cimport numpy as cnp
from cython cimport floating
from libc.string cimport memset

from ._isa cimport kernels_for
from ._team cimport parallel_for, team_size
from .kernels cimport FS_F32, FS_F64, FS_PRODUCT_SCRATCH, aligned, fs_kernels, fs_lines

cnp.import_array()


cdef const fs_kernels *kernels_of(cnp.ndarray a, cnp.ndarray b) except NULL:
    cdef int type = cnp.PyArray_TYPE(a)
    if (
        type not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) or type != cnp.PyArray_TYPE(b)
        or not cnp.PyArray_SAMESHAPE(a, b)
        or not (cnp.PyArray_ISCARRAY_RO(a) and cnp.PyArray_ISCARRAY_RO(b))
    ):
        raise TypeError("expected contiguous arrays of one shape and float type")
    return kernels_for(FS_F32 if type == cnp.NPY_FLOAT32 else FS_F64)


def dot(cnp.ndarray a not None, cnp.ndarray b not None):
    return kernels_of(a, b).dot(cnp.PyArray_SIZE(a), a.data, b.data)


def add_scaled(cnp.ndarray y not None, double factor, cnp.ndarray x not None):
    """y += factor * x"""
    kernels_of(x, y).add_scaled(cnp.PyArray_SIZE(x), factor, x.data, y.data)


cdef struct Blocks:
    const fs_kernels *kernels
    Py_ssize_t d, count
    const char *grams
    const double *diagonals
    const Py_ssize_t *order  # of each block's coordinates: the `sizes[k]` free ones come first
    const Py_ssize_t *sizes
    char *factors
    char *memory  # scratch while factoring, and vectors while solving
    bint forward, back


cdef void factor_typed(Blocks *b, Py_ssize_t k, const floating *gram, floating *u, char *scratch
                       ) noexcept nogil:
    cdef const Py_ssize_t *order = b.order + k * b.d
    cdef Py_ssize_t n = b.sizes[k]
    cdef double jitter = 2e-6 if floating is float else 1e-12
    while True:  # rounding can leave a singular matrix a little indefinite
        memset(u, 0, n * n * sizeof(floating))
        for i in range(n):
            u[i * n + i] = <floating>(-b.diagonals[k * b.d + order[i]] * (1 + jitter))
            for j in range(i + 1, n if jitter < 1 else 0):
                u[i * n + j] = -gram[order[i] * b.d + order[j]]
        if b.kernels.cholesky(n, fs_lines(u, n), scratch) or jitter >= 1:
            return
        jitter *= 16


cdef void factor_block(void *context, Py_ssize_t k, int worker) noexcept nogil:
    cdef Blocks *b = <Blocks *>context
    cdef Py_ssize_t start = k * b.d * b.d
    cdef char *scratch = b.memory + worker * FS_PRODUCT_SCRATCH
    if b.kernels.type == FS_F32:
        factor_typed(b, k, <float *>b.grams + start, <float *>b.factors + start, scratch)
    else:
        factor_typed(b, k, <double *>b.grams + start, <double *>b.factors + start, scratch)


cdef void solve_typed(Blocks *b, Py_ssize_t k, floating *x) noexcept nogil:
    cdef const Py_ssize_t *order = b.order + k * b.d
    cdef Py_ssize_t n = b.sizes[k]
    cdef fs_lines u = fs_lines(b.factors + k * b.d * b.d * sizeof(floating), n)
    for i in range(n):
        x[i] = x[order[i]]
    if b.forward:
        b.kernels.substitute(n, u, x, False)
    if b.back:
        b.kernels.substitute(n, u, x, True)
    for i in range(n - 1, -1, -1):
        x[order[i]] = x[i]
    for i in range(n, b.d):
        x[order[i]] = 0


cdef void solve_column(void *context, Py_ssize_t column, int _worker) noexcept nogil:
    cdef Blocks *b = <Blocks *>context
    if b.kernels.type == FS_F32:
        solve_typed(b, column % b.count, <float *>b.memory + column * b.d)
    else:
        solve_typed(b, column % b.count, <double *>b.memory + column * b.d)


cdef class Cholesky:
    """Cholesky(grams, diagonals, free=None): U'U of each block's upper triangle.

    The blocks get new, positive diagonals. Only the `free` coordinates (blocks x d) take part.
    """

    cdef Blocks blocks
    cdef readonly cnp.ndarray factors
    cdef cnp.ndarray order, sizes

    def __cinit__(self, cnp.ndarray grams not None, const double[:, ::1] diagonals, free=None):
        cdef Blocks *b = &self.blocks
        grams = np.ascontiguousarray(grams)
        b.kernels, b.count, b.d = kernels_of(grams, grams), grams.shape[0], grams.shape[1]
        free = np.ones((b.count, b.d), bool) if free is None else free
        self.factors = np.empty_like(grams)
        self.order = np.ascontiguousarray((~free).argsort(axis=1, kind="stable"))
        self.sizes = free.sum(axis=1, dtype=np.intp)
        cdef int team = team_size(b.count * b.d * b.d * (1 + b.d / 100.0))
        cdef cnp.ndarray scratch = np.empty(team * FS_PRODUCT_SCRATCH + 64, np.uint8)
        b.grams, b.factors, b.diagonals = grams.data, self.factors.data, &diagonals[0, 0]
        b.order, b.sizes = <Py_ssize_t *>self.order.data, <Py_ssize_t *>self.sizes.data
        b.memory = aligned(scratch.data)
        with nogil:
            parallel_for(factor_block, b, b.count, team)

    def solve(self, right, bint forward=True, bint back=True):
        """Divide column k by U' (`forward`) and then U (`back`), of block k or of the only block.

        Coordinates that are not free give 0.
        """
        cdef cnp.ndarray x = np.array(right, self.factors.dtype, order="F")
        cdef Py_ssize_t columns = x.shape[1]
        cdef Blocks b = self.blocks
        b.memory, b.forward, b.back = x.data, forward, back
        with nogil:
            parallel_for(solve_column, &b, columns, team_size(columns * b.d * (20 + b.d / 8.0)))
        return x
