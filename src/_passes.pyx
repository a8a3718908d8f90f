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

from ._batch cimport LABELS, MASK, OUT, RESULT, WEIGHTS, X, Y, Axis, Batch, add_axis, run_batch, start_batch
from ._features cimport Features, Matrix, copy_rows, csr_rows, view_of
from ._isa cimport kernels_for
from ._losses cimport Target
from ._team cimport parallel_for, team_size
from .kernels cimport (
    FS_CURVATURE_DIAGONAL, FS_CURVATURE_PRODUCT, FS_F32, FS_F64, FS_LOG_PROBIT, FS_LOG_SOFTMAX,
    FS_LOSS, FS_LOSS_GRAD, FS_PROBIT, FS_PROBIT_CURVATURE, FS_PROBIT_GRAD, FS_PRODUCT_SCRATCH,
    FS_SOFTMAX, FS_SQUARES_GRAD, FS_WEIGH, aligned, ceil_div, default_options, fs_flipped,
    fs_kernels, fs_lines, fs_options, fs_product, fs_shifted, fs_size_of, fs_sparse, fs_transposed, fs_view, no_view, round_up,
)

cnp.import_array()

include "product.pxi"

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
    NO_SUMS, LINEAR, MOMENTS, PAIRS
    MAX_SLABS = 32
    FEW_CLASSES = 32  # below this, each class has a line and each lane a row
    FEW_COLUMNS = 64  # likewise for a block of X
    BLOCK_BYTES = 192 * 1024
    SLABS_BYTES = 48 * 1024 * 1024
    LOGITS_BYTES = 96 * 1024 * 1024  # of a block that the whole team shares


cdef struct Action:
    int op
    fs_options options
    fs_view w, b, x, y, out, labels, weights, losses


cdef class Step:
    """A row kernel, and where its arguments come from.

    Its input is ``X w + b`` if there is a `w`, or else `x`, or else the last step's output. Its
    second argument is `y`, or else that output if it has not been used. The caller vouches for
    the arrays: aligned, with one row per row of X, and `weights` in float64.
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
                weights = np.broadcast_to(weights, y.shape[:y.ndim - 1] if labels is None else labels.shape)
            y = None if y is None else y.reshape(y.size // max(options.classes, 1), options.classes)
            labels, weights = [None if a is None else a.reshape(-1) for a in (labels, weights)]
        self.arrays = (w, b, x, y, out, labels, weights, losses, target)
        self.action = Action(
            KERNELS[kernel], options, view_of(w), fs_flipped(view_of(b)),
            view_of(x), view_of(y), view_of(out), view_of(labels), view_of(weights), view_of(losses),
        )


cdef struct Slab:
    double loss, largest_input, largest_output
    bint failed


cdef struct Pass:
    const fs_kernels *kernels
    Matrix x
    Action actions[2]
    int steps, sums, inner_team
    bint few, staged, transposed, measure
    Py_ssize_t classes, outputs  # one output serves two classes: the first's logit is 0
    Py_ssize_t block, slabs, first, count  # first and count: the rows of this round
    fs_view total, grad_x
    Py_ssize_t row_bytes  # of X, if its rows are worth prefetching
    Py_ssize_t total_bytes, x_pitch, x_bytes, z_pitch, z_bytes, scratch_bytes
    char *ones
    char *scratch
    Slab results[<int>MAX_SLABS]


cdef struct Block:
    Py_ssize_t first, rows
    fs_view x  # no data while the rows are sparse
    fs_sparse csr
    const char *ahead  # the rest of the next block, for the products to prefetch
    Py_ssize_t ahead_bytes, ahead_share
    char *spare
    char *scratch


cdef inline fs_view buffer_view(const Pass *p, char *data, Py_ssize_t pitch, bint transposed
                                ) noexcept nogil:
    cdef fs_view v = fs_view(data, pitch * p.kernels.size, p.kernels.size, p.kernels.type)
    return fs_flipped(v) if transposed else v


cdef inline fs_lines lines_of(const Pass *p, fs_view v) noexcept nogil:
    return fs_lines(v.data, v.line // p.kernels.size)


cdef inline void product(
    const Pass *p, Block *block, fs_view c, Py_ssize_t m, Py_ssize_t n, fs_view a,
    Py_ssize_t k, fs_view b, bint add,
) noexcept nogil:
    cdef Py_ssize_t share = 0
    if block.x.data in (a.data, b.data):
        share = min(block.ahead_share, block.ahead_bytes)
    multiply(
        p.kernels, fs_product(m, n, k, a, b, c, add, False, block.ahead, share), block.scratch,
        p.inner_team,
    )
    block.ahead += share
    block.ahead_bytes -= share


cdef void forward(const Pass *p, Block *block, const Action *a, fs_view z) noexcept nogil:
    cdef bint biased = a.b.data != NULL
    if p.outputs < p.classes or not biased and (p.x.columns == 0 or block.x.data == NULL):
        memset(z.data, 0, p.z_bytes)
    z = fs_shifted(z, 0, p.classes - p.outputs)
    if biased:
        product(p, block, z, block.rows, p.outputs, buffer_view(p, p.ones, 1, False), 1, a.b, False)
    if block.x.data == NULL:
        p.kernels.sparse_forward(&block.csr, p.outputs, lines_of(p, a.w), lines_of(p, z))
    else:
        product(p, block, z, block.rows, p.outputs, block.x, p.x.columns, a.w, biased)


cdef void backward(const Pass *p, Block *block, fs_view r, fs_view total, bint add
                   ) noexcept nogil:
    """Sum X' R, then the column sums of R, and then, for moments, (X * X)' R."""
    cdef Py_ssize_t d = p.x.columns, m = p.outputs
    cdef fs_view squares = block.x, below = total
    cdef fs_view sums = buffer_view(p, total.data + d * m * p.kernels.size, m, False)
    below.data += (d + 1) * m * p.kernels.size
    cdef fs_view ones = buffer_view(p, p.ones, p.block, False)
    if block.x.data == NULL:
        if not add:
            memset(total.data, 0, p.total_bytes)
        p.kernels.sparse_backward(&block.csr, m, lines_of(p, r), lines_of(p, total), False)
        if p.sums == MOMENTS:
            p.kernels.sparse_backward(&block.csr, m, lines_of(p, r), lines_of(p, below), True)
    else:
        product(p, block, total, d, m, fs_flipped(block.x), block.rows, r, add)
        if p.sums == MOMENTS:
            p.kernels.multiply(p.x_bytes // p.kernels.size, squares.data, squares.data, squares.data)
            product(p, block, below, d, m, fs_flipped(squares), block.rows, r, add)
    product(p, block, sums, 1, m, ones, block.rows, r, add)


cdef void add_pairs(const Pass *p, Block *block, fs_view r, fs_view total, bint add
                    ) noexcept nogil:
    """Sums of x_i x_j a_k a_l / sum(a) for i <= j and k < l, with a last x of 1. r holds a."""
    cdef Py_ssize_t d = p.x.columns, q = p.classes, pairs = q * (q - 1) // 2, pair = 0
    cdef fs_view terms = buffer_view(p, block.spare, p.x_pitch, True)
    cdef fs_view weights = fs_shifted(terms, 0, d + 1)
    cdef double *inverse = <double *>terms.data
    cdef char *line
    product(p, block, terms, block.rows, 1, r, q, fs_view(p.ones, 0, 0, FS_F64), False)
    for i in range(block.rows):
        inverse[i] = 1 / max(inverse[i], 1e-300)
    for k in range(q):
        p.kernels.multiply(block.rows, r.data + k * r.step, inverse, terms.data + terms.step)
        for j in range(k + 1, q):
            line = weights.data + pair * weights.step
            p.kernels.multiply(block.rows, terms.data + terms.step, r.data + j * r.step, line)
            pair += 1
    for i in range(d + 1):
        for j in range(i, d + 1):
            p.kernels.multiply(
                block.rows,
                block.x.data + i * block.x.step if i < d else p.ones,
                block.x.data + j * block.x.step if j < d else p.ones,
                terms.data + (j - i) * terms.step,
            )
        product(p, block, total, d + 1 - i, pairs, fs_flipped(terms), block.rows, weights, add)
        total = fs_shifted(total, d + 1 - i, 0)


cdef void apply(const Pass *p, Block *block, const Action *a, fs_view *operands, Slab *slab
                ) noexcept nogil:
    """Run a row kernel on X, Y and OUT."""
    cdef Batch batch
    cdef Axis rows, classes
    cdef bint probit = FS_PROBIT <= a.op <= FS_PROBIT_CURVATURE
    start_batch(&batch, kernels_for(FS_F64) if probit else p.kernels, a.op)
    batch.options, batch.options.classes = a.options, p.classes
    batch.wants_total = a.op in (
        FS_LOSS, FS_LOSS_GRAD, FS_PROBIT_GRAD, FS_PROBIT_CURVATURE, FS_SQUARES_GRAD, FS_WEIGH
    )
    memset(&rows, 0, sizeof(Axis))
    classes = rows
    rows.size, classes.size = block.rows, p.classes
    operands[<int>LABELS] = fs_shifted(a.labels, block.first, 0)
    operands[<int>WEIGHTS] = fs_shifted(a.weights, block.first, 0)
    operands[<int>RESULT] = fs_shifted(a.losses, block.first, 0)
    operands[<int>MASK] = no_view()
    for operand in range(RESULT + 1):
        batch.data[operand], batch.types[operand] = operands[operand].data, operands[operand].type
        rows.strides[operand], classes.strides[operand] = operands[operand].line, operands[operand].step
    add_axis(&batch.rows, &rows)
    add_axis(&batch.classes, &classes)
    slab.failed |= not run_batch(&batch)
    slab.loss += batch.total


cdef inline double larger(double a, double b) noexcept nogil:
    return b if b > a or isnan(b) else a


cdef double largest(const Pass *p, Block *block, fs_view z) noexcept nogil:
    if p.few:
        return p.kernels.largest(p.classes, block.rows, lines_of(p, fs_flipped(z)))
    return p.kernels.largest(block.rows, p.classes, lines_of(p, z))


cdef fs_view run_steps(const Pass *p, Block *block, char *buffers, Slab *slab) noexcept nogil:
    cdef fs_view operands[RESULT + 1]
    cdef fs_view z, last = no_view()
    cdef const Action *a
    for step in range(p.steps):
        a = &p.actions[step]
        z = buffer_view(p, buffers + step * p.z_bytes, p.z_pitch, p.few)
        operands[<int>Y] = fs_shifted(a.y, block.first, 0)
        operands[<int>OUT] = z if a.out.data == NULL else fs_shifted(a.out, block.first, 0)
        if a.w.data != NULL:
            forward(p, block, a, z)
            operands[<int>X] = z
            if a.y.data == NULL:
                operands[<int>Y] = last
            if p.measure and step == p.steps - 1:
                slab.largest_input = larger(slab.largest_input, largest(p, block, z))
        else:
            operands[<int>X] = last if a.x.data == NULL else fs_shifted(a.x, block.first, 0)
        last = operands[<int>OUT]
        if a.op == FS_LOSS:
            operands[<int>OUT] = no_view()
        apply(p, block, a, operands, slab)
    if p.measure and last.data == z.data:
        slab.largest_output = larger(slab.largest_output, largest(p, block, z))
    return last


cdef void run_slab(void *context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Pass *p = <Pass *>context
    cdef char *memory = p.scratch + worker * p.scratch_bytes
    cdef Py_ssize_t blocks = ceil_div(p.count, p.block), start = blocks * index // p.slabs
    cdef fs_view r, total = p.total
    cdef Slab slab = p.results[index]
    cdef Block block
    cdef bint add
    block.scratch = memory + p.x_bytes + p.steps * p.z_bytes
    block.spare = block.scratch + max(p.inner_team, 1) * FS_PRODUCT_SCRATCH
    total.data += index * p.total_bytes
    for number in range(start, blocks * (index + 1) // p.slabs):
        block.first = p.first + number * p.block
        block.rows = min(p.block, p.first + p.count - block.first)
        block.x, block.csr = fs_shifted(p.x.dense, block.first, 0), p.x.csr
        block.ahead = fs_shifted(block.x, block.rows, 0).data
        block.ahead_bytes = min(p.block, p.x.rows - block.first - block.rows) * p.row_bytes
        block.ahead_share = block.ahead_bytes // (1 + (p.sums != NO_SUMS))
        if p.staged:
            block.x = buffer_view(p, memory, p.x_pitch, p.transposed)
            copy_rows(p.kernels, &p.x, block.first, block.rows, p.x.centre, block.x)
        elif block.x.data == NULL:
            block.csr = csr_rows(&p.x, block.first, block.rows)
        r = run_steps(p, &block, memory + p.x_bytes, &slab)
        add = p.first > 0 or number > start
        if p.sums == PAIRS:
            add_pairs(p, &block, r, total, add)
        elif p.sums != NO_SUMS:
            backward(p, &block, fs_shifted(r, 0, p.classes - p.outputs), total, add)
        if p.grad_x.data != NULL:
            product(
                p, &block, fs_shifted(p.grad_x, block.first, 0), block.rows, p.x.columns, r,
                p.classes, fs_flipped(p.actions[0].w), False,
            )
    p.results[index] = slab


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
    while most > 1 and (most * p.total_bytes > SLABS_BYTES or most * p.total_bytes > n * time * 1.5):
        most //= 2
    if sparse:  # its products have no tiles to share
        most = max(most, 2)
    if most < 2 or not sparse and (p.block * p.classes * size > LOGITS_BYTES // 32 or n < 64):
        most, p.block = 1, max(1, min(LOGITS_BYTES // (size * p.steps * (p.classes + d + 32)), 1024))
    p.slabs = 1
    while 2 * p.slabs <= min(most, n * time / 10_000) and (p.slabs == 1 or 2 * p.slabs * p.block <= n):
        p.slabs *= 2
    p.block = ceil_div(n, round_up(ceil_div(n, p.block), p.slabs))
    if p.block > 16:
        p.block = round_up(p.block, 16)
    p.slabs = min(p.slabs, ceil_div(n, p.block))
    if p.slabs > 1 and 0 < p.x.dense.line <= 2 * d * fs_size_of(p.x.dense.type) and p.x.dense.step < p.x.dense.line:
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
    cdef Py_ssize_t rows_per_round = p.slabs * p.block * (1 + <Py_ssize_t>(3e8 / time / p.slabs / p.block))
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
    cdef fs_product sum = fs_product(1, total.shape[0], p.slabs, ones, view_of(totals), into, False, False, NULL, 0)
    with nogil:
        multiply(p.kernels, sum, p.scratch, team)
    return total
