"""The preconditioner's blocks: one weighted Gram matrix per class, from a sample of the rows."""

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cython cimport floating
from libc.math cimport sqrt

from ._features cimport Features, Matrix, copy_rows
from ._isa cimport kernels_for
from ._team cimport parallel_for, team_size
from .kernels cimport (
    FS_F32, FS_F64, FS_PRODUCT_SCRATCH, aligned, fs_flipped, fs_kernels, fs_product, fs_shifted,
    fs_view, round_up,
)

cnp.import_array()

cdef enum:
    DEPTH = 256  # rows that go into a Gram matrix at once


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
    char *scratch
    Py_ssize_t capacity, parts, rounds, round, first_task, pitch, scratch_bytes


cdef void scale(floating *x, Py_ssize_t n, double factor) noexcept nogil:
    for j in range(n):
        x[j] *= <floating>factor


cdef void build_part(void *context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Build *b = <Build *>context
    task += b.first_task
    cdef Py_ssize_t k = task // b.parts, part = task % b.parts
    cdef Py_ssize_t d = b.x.columns, size = b.kernels.size
    cdef Py_ssize_t piece = part * b.rounds + b.round, pieces = b.parts * b.rounds
    cdef Py_ssize_t at = b.counts[k] * piece // pieces, end = b.counts[k] * (piece + 1) // pieces
    cdef Py_ssize_t depth, i, run
    cdef const Py_ssize_t *rows = b.rows + k * b.capacity
    cdef const double *weights = b.weights + k * b.capacity
    cdef char *scratch = b.scratch + worker * b.scratch_bytes
    cdef fs_view x = fs_view(scratch + FS_PRODUCT_SCRATCH, b.pitch * size, size, b.kernels.type)
    cdef fs_view gram = fs_view(b.grams + task * d * d * size, d * size, size, b.kernels.type)
    cdef fs_view centre = fs_view(<char *>b.row_centres, 8, 0, FS_F64)
    cdef fs_product product
    if b.centres != NULL:
        centre = fs_view(<char *>(b.centres + k * d), 0, 8, FS_F64)
    while at < end:
        depth, i = min(DEPTH, end - at), 0
        while i < depth:
            run = 1
            while i + run < depth and rows[at + i + run] == rows[at + i] + run:
                run += 1
            copy_rows(b.kernels, &b.x, rows[at + i], run, centre, fs_shifted(x, i, 0))
            i += run
        for i in range(depth):
            if weights[at + i] != 1 and size == 4:
                scale(<float *>(x.data + i * x.line), d, sqrt(weights[at + i]))
            elif weights[at + i] != 1:
                scale(<double *>(x.data + i * x.line), d, sqrt(weights[at + i]))
        product = fs_product(d, d, depth, fs_flipped(x), x, gram, True, True, NULL, 0)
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
    rows, counts = np.arange(x.rows, dtype=np.intp)[None], np.array([x.rows], np.intp)
    return build_all(x, np.float64, rows, np.ones((1, x.rows)), counts, NULL, &centre[0])[0]


cdef object build_all(
    Matrix x, dtype, const Py_ssize_t[:, ::1] rows, const double[:, ::1] weights,
    const Py_ssize_t[::1] counts, const double *centres, const double *row_centres,
):
    cdef Py_ssize_t d = x.columns, classes = counts.shape[0], tasks
    cdef double time = (d + 64.0) * d * np.mean(counts) / 100  # of a class
    cdef Build b
    b.kernels, b.x = kernels_for(FS_F32 if dtype == np.float32 else FS_F64), x
    b.rows, b.weights, b.counts = &rows[0, 0], &weights[0, 0], &counts[0]
    b.centres, b.row_centres = centres, row_centres
    b.capacity, b.pitch, b.parts = rows.shape[1], round_up(d, 16) | 16, 1
    while classes * b.parts < 8 and time / b.parts > 40_000 and (b.parts == 1 or d < 512):
        b.parts *= 2
    b.scratch_bytes = FS_PRODUCT_SCRATCH + DEPTH * b.pitch * b.kernels.size
    cdef int team = team_size(time * classes)
    cdef cnp.ndarray grams = np.zeros((classes, b.parts, d, d), dtype)
    cdef cnp.ndarray scratch = np.empty(team * b.scratch_bytes + 64, np.uint8)
    b.grams, b.scratch, b.first_task = grams.data, aligned(scratch.data), 0
    b.rounds = 1 + <Py_ssize_t>(time / b.parts / 2e8)
    while b.first_task < classes * b.parts:  # in stints that let Ctrl-C through
        tasks = min(classes * b.parts - b.first_task, team * (1 + <Py_ssize_t>(2e8 / (time + 1))))
        for number in range(b.rounds):
            b.round = number
            with nogil:
                parallel_for(build_part, &b, tasks, team)
            PyErr_CheckSignals()
        b.first_task += tasks
    return grams[:, 0] if b.parts == 1 else grams.sum(axis=1)
