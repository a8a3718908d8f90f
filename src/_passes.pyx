"""One pass over X: each block of rows goes through X W + b, row kernels and X' R while cached.

The rows are dealt to a fixed number of slabs, each with its own copy of the sums, and the slabs
to the team. Where such copies would be too large there is one slab, and the team shares each
product instead. Either way the result does not depend on the number of threads.
"""

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.math cimport isnan
from libc.string cimport memset

from ._arrays cimport as_array, as_floats
from ._batch cimport (
    LABELS, MASK, OUT, RESULT, WEIGHTS, X, Y, Axis, Batch, add_axis, run_batch, start_batch,
)
from ._features cimport Features, Matrix, copy_rows, csr_rows, view_of
from ._isa cimport kernels_for
from ._losses cimport Target
from ._team cimport parallel_for, team_size
from .kernels cimport (
    FS_CURVATURE_DIAGONAL, FS_CURVATURE_PRODUCT, FS_F32, FS_F64, FS_LOG_PROBIT, FS_LOG_SOFTMAX,
    FS_LOSS, FS_LOSS_GRAD, FS_PROBIT, FS_PROBIT_CURVATURE, FS_PROBIT_GRAD, FS_PRODUCT_SCRATCH,
    FS_SOFTMAX, FS_SQUARES_GRAD, FS_WEIGH, aligned, ceil_div, default_options, fs_flipped,
    fs_kernels, fs_lines, fs_options, fs_product, fs_shifted, fs_size_of, fs_sparse, fs_transposed,
    fs_view, no_view, round_up,
)

cnp.import_array()

include "product.pxi"
include "block.pxi"

# glibc hands freed memory back to the system, to be faulted in again by the next call, unless it
# has seen a larger block freed. That can double a pass's time. So show it one, untouched.
cdef extern from *:
    """
    static void free_a_large_block(void) {
        void *volatile block = malloc(31 << 20);
        free(block);
    }
    """
    void free_a_large_block()

free_a_large_block()

cdef dict KERNELS = {
    "softmax": FS_SOFTMAX,
    "log_softmax": FS_LOG_SOFTMAX,
    "loss": FS_LOSS,
    "loss_gradient": FS_LOSS_GRAD,
    "probit": FS_PROBIT,
    "log_probit": FS_LOG_PROBIT,
    "probit_gradient": FS_PROBIT_GRAD,
    "probit_curvature": FS_PROBIT_CURVATURE,
    "squares_gradient": FS_SQUARES_GRAD,
    "curvature_product": FS_CURVATURE_PRODUCT,
    "curvature_diagonal": FS_CURVATURE_DIAGONAL,
    "weigh": FS_WEIGH,
}

cdef enum:
    FEW_CLASSES = 32  # below this, each class has a line and each lane a row
    FEW_COLUMNS = 64  # likewise for a block of X
    BLOCK_BYTES = 192 * 1024
    SLABS_BYTES = 48 * 1024 * 1024
    LOGITS_BYTES = 96 * 1024 * 1024  # of a block that the whole team shares


cdef class Step:
    """A row kernel, and where its arguments come from.

    Its input is ``X w + b`` if there is a `w`, or else `x`, or else the last step's output. Its
    second argument is `y`, or else that output if it has not been used. The caller vouches for
    the arrays: one row per row of X, and `weights` in float64.
    """

    cdef Action action
    cdef tuple arrays

    def __cinit__(
        self, str kernel, w=None, b=None, *, x=None, y=None, out=None, labels=None, weights=None,
        losses=None, double rate=1, Target target=None,
    ):
        cdef fs_options options = default_options()
        options.rate = rate
        if target is not None:
            options, y, labels, weights = target.options, target.soft, target.labels, target.weights
            if weights is not None:
                rows = y.shape[:y.ndim - 1] if labels is None else labels.shape
                weights = np.broadcast_to(weights, rows)
            y = None if y is None else y.reshape(y.size // max(options.classes, 1), options.classes)
            labels, weights = [None if a is None else a.reshape(-1) for a in (labels, weights)]
        # Arrays that have come over a network may be misaligned.
        w, b, x, y = [None if a is None else as_floats(a, "an array") for a in (w, b, x, y)]
        labels, weights = [None if a is None else as_array(a, "labels") for a in (labels, weights)]
        self.arrays = (w, b, x, y, out, labels, weights, losses, target)
        self.action = Action(
            KERNELS[kernel], options, view_of(w), fs_flipped(view_of(b)),
            view_of(x), view_of(y), view_of(out), view_of(labels), view_of(weights),
            view_of(losses),
        )


cdef inline Py_ssize_t padded(Py_ssize_t length) noexcept:
    """Whole vectors, and an odd number of them, so that lines spread over the cache's sets."""
    return round_up(length, 16) | 16


cdef double plan(Pass *p) noexcept:
    """Choose the layouts, the block and the slabs, and return a guess of the time per row."""
    cdef Py_ssize_t n = p.x.rows, d = p.x.columns, size = p.kernels.size, most = MAX_SLABS
    cdef bint sparse = p.x.dense.data == NULL and p.sums != PAIRS
    cdef double width = 4.0 * p.x.entries / n if sparse else d
    cdef double time = (width * (p.outputs + 8) * (p.steps + 1) + 200 * p.classes) * size / 400
    p.few = p.outputs == 1 or p.sums == PAIRS or not sparse and p.classes < FEW_CLASSES
    p.staged = not sparse and (
        p.x.centre.data != NULL or p.sums >= MOMENTS or p.x.dense.type != p.kernels.type
        or size not in (p.x.dense.line, p.x.dense.step)
        or p.few and p.outputs > 1 and d < FEW_COLUMNS // 2 and p.x.dense.step == size
    )
    p.transposed = p.sums == PAIRS or p.x.dense.line < p.x.dense.step or p.few and d < FEW_COLUMNS
    if p.sums == PAIRS:
        time += p.total_bytes / 200
    if FS_PROBIT <= p.actions[0].op <= FS_PROBIT_CURVATURE:
        time += 50 * p.classes
    # A block must be deep enough to pay for reading W and updating the sums.
    p.block = BLOCK_BYTES // (size * (p.steps * p.classes + (0 if sparse else d)) + 1)
    p.block = max(min(p.block, 512), 16 if sparse else 48 if p.few and not p.transposed else 192)
    while most > 1 and most * p.total_bytes > min(<double>SLABS_BYTES, n * time * 1.5):
        most //= 2
    if sparse:  # its products have no tiles to share
        most = max(most, 2)
    if most < 2 or not sparse and (p.block * p.classes * size > LOGITS_BYTES // 32 or n < 64):
        most = 1
        p.block = max(1, min(LOGITS_BYTES // (size * p.steps * (p.classes + d + 32)), 1024))
    p.slabs = 1
    while 2 * p.slabs <= min(most, n * time / 10_000, max(2, n // p.block)):
        p.slabs *= 2
    p.block = ceil_div(n, round_up(ceil_div(n, p.block), p.slabs))
    if p.block > 16:
        p.block = round_up(p.block, 16)
    p.slabs = min(p.slabs, ceil_div(n, p.block))
    if p.slabs > 1 and 0 < p.x.dense.step < p.x.dense.line <= 2 * d * fs_size_of(p.x.dense.type):
        p.row_bytes = p.x.dense.line
    p.x_pitch = padded(p.block if p.transposed else d)
    p.x_bytes = p.staged * p.x_pitch * (d if p.transposed else p.block) * size
    p.z_pitch = padded(p.block if p.few else p.classes)
    p.z_bytes = p.z_pitch * (p.classes if p.few else p.block) * size
    return time


cdef class Sums:
    """What a pass returns: `total`, the sum of the rows' losses, and the largest magnitudes."""

    cdef readonly object total
    cdef readonly double loss, largest_input, largest_output


def prefers_fortran(bint sparse, Py_ssize_t outputs):
    """Whether passes are fastest with w (columns x outputs), and the sums, in Fortran order."""
    return not sparse and outputs < FEW_CLASSES


def run_pass(
    Features features not None, dtype, Py_ssize_t classes, Py_ssize_t outputs, *steps,
    str sums=None, bint fortran=False, grad_x=None, bint measure=False,
):
    """Run one or two steps on every row, in float32 or float64. There must be a row and a class.

    With R the last step's output, `sums` asks for "linear", "moments" (see `backward`) or "pairs"
    (see `add_pairs`; float64 only), as one flat array whose matrices are in C or `fortran` order.
    `grad_x` receives ``R w'``. `measure` finds the largest input
    and output of the last step, or NaN if one is not finite. Sparse rows need `w` in C order and
    in `dtype`.
    """
    cdef Pass p
    cdef Py_ssize_t d = features.matrix.columns, height = 0, width = outputs
    memset(&p, 0, sizeof(Pass))
    p.kernels = kernels_for(FS_F32 if dtype == np.float32 else FS_F64)
    p.x, p.classes, p.outputs, p.measure = features.matrix, classes, outputs, measure
    p.steps, p.grad_x = len(steps), view_of(grad_x)
    for i in range(p.steps):
        p.actions[i] = (<Step?>steps[i]).action
    if sums == "pairs":
        p.sums, height, width = PAIRS, (d + 1) * (d + 2) // 2, classes * (classes - 1) // 2
    elif sums is not None:
        p.sums, height = (MOMENTS, 2 * d + 1) if sums == "moments" else (LINEAR, d + 1)
    p.total_bytes = height * width * p.kernels.size
    cdef double time = plan(&p)
    cdef int team = team_size(time * p.x.rows)
    if p.slabs == 1:
        p.inner_team, team = team, 1
    p.scratch_bytes = p.x_bytes + p.steps * p.z_bytes + max(p.inner_team, 1) * FS_PRODUCT_SCRATCH
    if p.sums == PAIRS:
        p.scratch_bytes += (d + 2 + width) * p.x_pitch * 8
    cdef cnp.ndarray scratch = np.empty(team * p.scratch_bytes + 8 * p.block + 64, np.uint8)
    p.scratch = aligned(scratch.data)
    p.ones = p.scratch + team * p.scratch_bytes
    for i in range(p.block):
        if p.kernels.type == FS_F32:
            (<float *>p.ones)[i] = 1
        else:
            (<double *>p.ones)[i] = 1
    cdef cnp.ndarray totals = None
    if p.sums != NO_SUMS:
        totals = np.empty((p.slabs, height * width), dtype)
        p.total = buffer_view(&p, totals.data, d if fortran else width, fortran)

    # Rounds of about a third of a second let Ctrl-C through.
    cdef Py_ssize_t rows_per_round = round_up(1 + <Py_ssize_t>(3e8 / time), p.slabs * p.block)
    while p.first < p.x.rows:
        p.count = min(rows_per_round, p.x.rows - p.first)
        with nogil:
            parallel_for(run_slab, &p, p.slabs, team)
        PyErr_CheckSignals()
        p.first += p.count

    cdef Sums result = Sums.__new__(Sums)
    for i in range(p.slabs):
        if p.results[i].failed:
            raise MemoryError("no memory for the kernel's buffers")
        result.loss += p.results[i].loss
        result.largest_input = larger(result.largest_input, p.results[i].largest_input)
        result.largest_output = larger(result.largest_output, p.results[i].largest_output)
    if totals is not None:
        result.total = totals[0] if p.slabs == 1 else add_slabs(&p, totals, team)
    return result


cdef cnp.ndarray add_slabs(const Pass *p, cnp.ndarray totals, int team):
    cdef cnp.ndarray total = np.empty_like(totals[0])
    cdef fs_view ones = fs_view(p.ones, 0, 0, p.kernels.type), into = fs_flipped(view_of(total))
    cdef fs_product sum = fs_product(
        1, total.shape[0], p.slabs, ones, view_of(totals), into, False, False, NULL, 0
    )
    with nogil:
        multiply(p.kernels, sum, p.scratch, team)
    return total
