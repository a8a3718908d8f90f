"""A sample of the rows' curvature that keeps a few classes of each row, and its Hessian."""

import numpy as np

cimport numpy as cnp
from libc.math cimport sqrtf
from libc.stdint cimport int32_t
from libc.string cimport memcpy, memset

from ._algebra cimport product_time
from ._features cimport Features, Matrix, copy_listed_rows, copy_rows
from ._isa cimport kernels_for
from ._scratch cimport Scratch, borrow
from ._team cimport interruptible_for, team_size
from .kernels cimport (
    FS_F32, FS_F64, FS_MAX_LANES, FS_PRODUCT_SCRATCH, fs_copy, fs_flipped, fs_kernels, fs_lines,
    fs_product, fs_shifted, fs_sketched_row, fs_view, no_view, padded, round_up,
)
from .tuning cimport (
    COPIED_BYTES_PER_NS, COPIES_SHARE, MAX_SLABS, SHORTEST_SLAB, SKETCH_DEPTH,
    SKETCH_ENTRIES_PER_NS, SLABS_BYTES,
)

cnp.import_array()

include "draw.pxi"


cdef struct Job:
    const fs_kernels *kernels
    Matrix x
    const Py_ssize_t *rows
    const Py_ssize_t *starts
    const int32_t *counts
    const int32_t *classes
    const float *curvatures
    Py_ssize_t bounds[<int>MAX_SLABS + 1]  # of each slab's part of the rows
    Py_ssize_t slabs, outputs, pitch, total_size, scratch_size  # Sizes are in floats.
    float *vector  # NULL for the moments
    float *totals
    float *scratch


cdef float row_total(const Job *job, Py_ssize_t at) noexcept nogil:
    cdef float total = 0
    for i in range(job.counts[at]):
        total += job.curvatures[job.starts[at] + i]
    return total


cdef void stage_rows(const Job *job, Py_ssize_t at, Py_ssize_t depth, fs_view x) noexcept nogil:
    copy_listed_rows(job.kernels, &job.x, job.rows + at, depth, job.x.centre, x)
    for i in range(depth):
        memset(fs_shifted(x, i, job.x.columns).data, 0, 4 * (job.pitch - job.x.columns))
        (<float *>fs_shifted(x, i, job.x.columns).data)[0] = 1


cdef void run_slab(void *context, Py_ssize_t slab, int worker) noexcept nogil:
    cdef Job *job = <Job *>context
    cdef float *staged = job.scratch + worker * job.scratch_size
    cdef float *spare = staged + SKETCH_DEPTH * job.pitch
    cdef fs_lines sums = fs_lines(job.totals + slab * job.total_size, job.pitch)
    cdef fs_lines squares = fs_lines(<float *>sums.data + job.outputs * job.pitch, job.pitch)
    cdef Py_ssize_t first = job.bounds[slab], end = job.bounds[slab + 1], line
    cdef fs_sketched_row row
    cdef fs_view buffer = fs_view(<char *>staged, 4 * job.pitch, 4, FS_F32)
    row.columns = job.x.columns
    row.ahead_step = job.x.dense.step if job.x.dense.step <= 8 else 0
    memset(sums.data, 0, 4 * job.total_size)
    for at in range(first, end):
        line = (at - first) % SKETCH_DEPTH
        if line == 0:
            stage_rows(job, at, min(<Py_ssize_t>SKETCH_DEPTH, end - at), buffer)
        row.x = staged + line * job.pitch
        row.ahead = fs_shifted(job.x.dense, job.rows[min(at + SKETCH_DEPTH, end - 1)], 0).data
        row.count, row.classes = job.counts[at], job.classes + job.starts[at]
        row.curvatures = job.curvatures + job.starts[at]
        if job.vector == NULL:
            job.kernels.sketch_moments(&row, squares, sums, spare)
        else:
            job.kernels.sketch_product(&row, fs_lines(job.vector, job.pitch), sums, spare)


cdef class Sketch:
    """Sketch(features, pairs, outputs, fortran): the Hessian of the `Pairs`, in float32.

    X must be dense. Parameters and sums are laid out as `Examples` has them.
    """

    cdef Job job
    cdef object held
    cdef bint fortran
    cdef double time
    cdef readonly Py_ssize_t pairs

    def __cinit__(self, Features features not None, Pairs pairs not None, Py_ssize_t outputs,
                  bint fortran):
        cdef Job *job = &self.job
        cdef cnp.ndarray rows, starts, counts, classes, curvatures
        job.kernels, job.x, self.fortran = kernels_for(FS_F32), features.matrix, fortran
        rows, counts, classes, curvatures = pairs.take()
        starts, self.pairs = counts.cumsum(dtype=np.intp) - counts, len(classes)
        if job.x.dense.step <= job.x.dense.line:
            # Rows with the same first class share most others too, whose lines then stay cached.
            order = classes[starts].argsort(kind="stable")
            rows, starts, counts = rows[order], starts[order], counts[order]
        self.held = features, rows, starts, counts, classes, curvatures
        job.rows, job.starts = <Py_ssize_t *>rows.data, <Py_ssize_t *>starts.data
        job.counts, job.classes = <int32_t *>counts.data, <int32_t *>classes.data
        job.curvatures = <float *>curvatures.data
        job.outputs, job.pitch, job.slabs = outputs, padded(job.x.columns + 1), 2
        self.time = self.pairs * <double>job.pitch / SKETCH_ENTRIES_PER_NS
        # A sketch may spend half as much on copies of its sums as a pass may.
        cdef double affordable = min(
            <double>SLABS_BYTES, self.time * COPIED_BYTES_PER_NS / COPIES_SHARE
        ) / 2
        while 2 * job.slabs <= min(
            <double>MAX_SLABS, self.time / SHORTEST_SLAB, affordable / (4 * outputs * job.pitch)
        ):
            job.slabs *= 2
        shares = np.arange(job.slabs + 1) * self.pairs // job.slabs
        for slab, bound in enumerate(counts.cumsum().searchsorted(shares, "right")):
            job.bounds[slab] = bound

    cdef fs_view lines_of(self, float *weights) noexcept:
        if self.fortran:
            return fs_view(<char *>weights, 4 * self.job.x.columns, 4, FS_F32)
        return fs_view(<char *>weights, 4, 4 * self.job.outputs, FS_F32)

    cdef cnp.ndarray run(self, cnp.ndarray vector):
        cdef Job job = self.job
        cdef Py_ssize_t d = job.x.columns, m = job.outputs, size = m * job.pitch
        cdef int team = team_size(self.time)
        job.total_size = size if vector is not None else 2 * size
        job.scratch_size = SKETCH_DEPTH * job.pitch + padded(m)
        cdef Scratch scratch = borrow(
            4 * (size + job.slabs * job.total_size + team * job.scratch_size)
        )
        job.totals = <float *>scratch.data + size
        job.scratch = job.totals + job.slabs * job.total_size
        job.vector = NULL if vector is None else <float *>scratch.data
        cdef fs_copy copy = fs_copy(m, d, no_view(), no_view(), no_view(), 0)
        if vector is not None:
            copy.array = self.lines_of(<float *>vector.data)
            job.kernels.gather(&copy, fs_lines(job.vector, job.pitch))
            for k in range(m):
                memset(job.vector + k * job.pitch + d, 0, 4 * (job.pitch - d))
                job.vector[k * job.pitch + d] = (<float *>vector.data)[d * m + k]
        with nogil:
            interruptible_for(run_slab, &job, job.slabs, team, self.time)
            for slab in range(1, job.slabs):
                job.kernels.add_scaled(
                    job.total_size, 1, job.totals + slab * job.total_size, job.totals
                )
        cdef cnp.ndarray result = np.empty((d + 1 + d * (vector is None)) * m, np.float32)
        copy.array = self.lines_of(<float *>result.data)
        job.kernels.scatter(&copy, fs_lines(job.totals, job.pitch))
        for k in range(m):
            (<float *>result.data)[d * m + k] = job.totals[k * job.pitch + d]
        if vector is None:
            copy.array = self.lines_of(<float *>result.data + (d + 1) * m)
            job.kernels.scatter(&copy, fs_lines(job.totals + size, job.pitch))
        return result

    def product(self, cnp.ndarray vector not None):
        """H v."""
        return self.run(np.ascontiguousarray(vector, np.float32))

    def moments(self):
        """For each output, the sums of X, of 1 and of X squared, weighted by its curvature."""
        return self.run(None)

    def by_class(self, const double[::1] rates, Py_ssize_t most):
        """Thin out each class's pairs, to lists of rows, weights and counts as `_grams` takes."""
        cdef const Job *job = &self.job
        cdef Py_ssize_t m = job.outputs, k
        cdef Py_ssize_t[:, ::1] rows = np.empty((m, min(most, job.x.rows)), np.intp)
        cdef double[:, ::1] weights = np.empty((m, rows.shape[1]))
        cdef Py_ssize_t[::1] counts = np.zeros(m, np.intp)
        cdef double[::1] phases = np.full(m, 0.5)
        cdef double total, weight, chance
        for at in range(job.bounds[job.slabs]):
            total = row_total(job, at)
            for pair in range(job.starts[at], job.starts[at] + job.counts[at]):
                k, weight = job.classes[pair], job.curvatures[pair]
                weight *= 1 - weight / total
                chance = min(weight * rates[k], 1.0)
                phases[k] += chance
                if phases[k] >= 1 and counts[k] < rows.shape[1]:
                    phases[k] -= 1
                    rows[k, counts[k]], weights[k, counts[k]] = job.rows[at], weight / chance
                    counts[k] += 1
        return rows, weights, counts


include "low_rank.pxi"
