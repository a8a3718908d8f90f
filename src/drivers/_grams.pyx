"""Weighted Gram matrices of chosen rows, and the exact Hessian from its packed sums."""

import numpy as np

cimport numpy as cnp
from cython cimport floating
from libc.math cimport sqrt
from libc.string cimport memset

from ._algebra cimport product_time
from ._features cimport Features, Matrix, copy_listed_rows
from ._isa cimport kernels_for
from ._scratch cimport Scratch, borrow
from ._team cimport interruptible_for, team_size
from .kernels cimport (
    FS_F32, FS_F64, FS_PRODUCT_SCRATCH, fs_flipped, fs_kernels, fs_product, fs_view, padded,
)
from .tuning cimport EVEN_TASKS, FEW_COLUMNS, GRAM_DEPTH, LARGE_GRAM, SHORTEST_TILE, STINT

cnp.import_array()


def draw(
    const floating[:, :] h, Py_ssize_t first, const double[::1] rates, double[::1] phases,
    Py_ssize_t[:, ::1] rows, double[:, ::1] weights, Py_ssize_t[::1] counts,
):
    """Systematic sampling: class k takes row `first + i` with chance min(1, rates[k] h[i, k]).

    Appends the row, and h over that chance, to the class's lists.
    """
    cdef double chance
    with nogil:
        for i in range(h.shape[0]):
            for k in range(h.shape[1]):
                chance = min(h[i, k] * rates[k], 1.0)
                phases[k] += chance
                if phases[k] >= 1 and counts[k] < rows.shape[1]:
                    phases[k] -= 1
                    rows[k, counts[k]], weights[k, counts[k]] = first + i, h[i, k] / chance
                    counts[k] += 1


cdef struct Build:
    const fs_kernels *kernels
    Matrix x
    const Py_ssize_t *rows
    const double *weights
    const Py_ssize_t *counts
    const double *centres  # one for each class and column, or else
    const double *row_centres  # one for each row
    char *grams
    char *copies  # of the sums, for each part but the first
    char *scratch
    Py_ssize_t classes, capacity, parts, rounds, round, pitch, scratch_bytes, copy_bytes


cdef void scale(floating *x, Py_ssize_t n, double factor) noexcept nogil:
    for j in range(n):
        x[j] *= <floating>factor


cdef void build_part(void *context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Build *b = <Build *>context
    cdef Py_ssize_t k = task % b.classes, part = task // b.classes
    cdef Py_ssize_t d = b.x.columns, size = b.kernels.size
    cdef Py_ssize_t piece = part * b.rounds + b.round, pieces = b.parts * b.rounds
    cdef Py_ssize_t at = b.counts[k] * piece // pieces, end = b.counts[k] * (piece + 1) // pieces
    cdef Py_ssize_t depth
    cdef const Py_ssize_t *rows = b.rows + k * b.capacity
    cdef const double *weights = b.weights + k * b.capacity
    cdef char *scratch = b.scratch + worker * b.scratch_bytes
    cdef fs_view x = fs_view(scratch + FS_PRODUCT_SCRATCH, b.pitch * size, size, b.kernels.type)
    cdef char *sums = b.copies + (part - 1) * b.copy_bytes if part else b.grams
    cdef fs_view gram = fs_view(sums + k * d * d * size, d * size, size, b.kernels.type)
    cdef fs_view centre = fs_view(<char *>b.row_centres, 8, 0, FS_F64)
    cdef fs_product product
    if part and not b.round:
        memset(gram.data, 0, d * d * size)
    if b.centres != NULL:
        centre = fs_view(<char *>(b.centres + k * d), 0, 8, FS_F64)
    while at < end:
        depth = min(<Py_ssize_t>GRAM_DEPTH, end - at)
        copy_listed_rows(b.kernels, &b.x, rows + at, depth, centre, x)
        for i in range(depth):
            if weights[at + i] != 1 and size == 4:
                scale(<float *>(x.data + i * x.line), d, sqrt(weights[at + i]))
            elif weights[at + i] != 1:
                scale(<double *>(x.data + i * x.line), d, sqrt(weights[at + i]))
        product = fs_product(d, d, depth, fs_flipped(x), x, gram, True, True, NULL, 0, False)
        b.kernels.product(&product, scratch)
        at += depth


def build(
    Features features not None, dtype, const Py_ssize_t[:, ::1] rows, const double[:, ::1] weights,
    const Py_ssize_t[::1] counts, const double[:, ::1] centres,
):
    """The upper triangle of sum(weight (x - centre)(x - centre)') for each class's list."""
    return build_all(features.matrix, dtype, rows, weights, counts, &centres[0, 0], NULL)


def of_rows(Features features not None, const double[::1] centre):
    """The upper triangle of (X - centre)(X - centre)', in float64, for a dense X."""
    cdef Matrix x = features.matrix
    x.rows, x.columns, x.dense = x.columns, x.rows, fs_flipped(x.dense)
    rows, counts = np.arange(x.rows).reshape(1, -1), np.array([x.rows], np.intp)
    return build_all(x, np.float64, rows, np.ones((1, x.rows)), counts, NULL, &centre[0])[0]


cdef object build_all(
    Matrix x, dtype, const Py_ssize_t[:, ::1] rows, const double[:, ::1] weights,
    const Py_ssize_t[::1] counts, const double *centres, const double *row_centres,
):
    cdef Py_ssize_t d = x.columns, classes = counts.shape[0]
    cdef Build b
    b.kernels, b.x = kernels_for(FS_F32 if dtype == np.float32 else FS_F64), x
    cdef double time = product_time(b.kernels, (d / 2.0 + FEW_COLUMNS) * d * np.mean(counts))
    b.rows, b.weights, b.counts = &rows[0, 0], &weights[0, 0], &counts[0]
    b.centres, b.row_centres = centres, row_centres
    b.capacity, b.pitch, b.parts = rows.shape[1], padded(d), 1
    # With few classes, each class's rows are dealt to several partial sums.
    while classes * b.parts < EVEN_TASKS and time / b.parts > 2 * SHORTEST_TILE and (
        b.parts == 1 or d < LARGE_GRAM
    ):
        b.parts *= 2
    b.scratch_bytes = FS_PRODUCT_SCRATCH + GRAM_DEPTH * b.pitch * b.kernels.size
    cdef int team = team_size(time * classes)
    cdef cnp.ndarray grams = np.zeros((classes, d, d), dtype)
    b.copy_bytes = grams.nbytes
    cdef Scratch scratch = borrow(team * b.scratch_bytes + (b.parts - 1) * b.copy_bytes)
    b.grams, b.scratch, b.classes = grams.data, scratch.data, classes
    b.copies = scratch.data + team * b.scratch_bytes
    # Rounds keep each task short enough for Ctrl-C, and yet deep enough to be efficient.
    b.rounds = 1 + min(<Py_ssize_t>(time / STINT), b.capacity // GRAM_DEPTH) // b.parts
    with nogil:
        for number in range(b.rounds):
            b.round = number
            interruptible_for(build_part, &b, classes * b.parts, team, time * classes / b.rounds)
    for part in range(b.parts - 1):
        b.kernels.add_scaled(classes * d * d, 1, b.copies + part * b.copy_bytes, b.grams)
    return grams


def unpack_hessian(
    const double[:, ::1] packed, Py_ssize_t columns, Py_ssize_t classes, Py_ssize_t outputs,
    bint fortran,
):
    """The whole Hessian, in the order of the parameters, from the sums of `hessian_sums`.

    Over the classes, each pair of columns has the graph Laplacian of its packed sums.
    """
    cdef Py_ssize_t size = (columns + 1) * outputs, first = classes - outputs, pair = 0
    cdef Py_ssize_t row, row_step, column, column_step, at
    cdef double[:, ::1] hessian = np.empty((size, size)), block = np.empty((classes, classes))
    for i in range(columns + 1):
        row_step = columns if fortran and i < columns else 1
        row = i if fortran and i < columns else i * outputs
        for j in range(i, columns + 1):
            column_step = columns if fortran and j < columns else 1
            column = j if fortran and j < columns else j * outputs
            for k in range(classes):
                block[k, k] = 0
            at = 0
            for k in range(classes):
                for other in range(k + 1, classes):
                    block[k, other] = block[other, k] = -packed[pair, at]
                    block[k, k] += packed[pair, at]
                    block[other, other] += packed[pair, at]
                    at += 1
            for k in range(outputs):
                for other in range(outputs):
                    hessian[row + k * row_step, column + other * column_step] = hessian[
                        column + other * column_step, row + k * row_step
                    ] = block[first + k, first + other]
            pair += 1
    return np.asarray(hessian)
