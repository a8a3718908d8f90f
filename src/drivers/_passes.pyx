"""Passes over X: each block of rows goes through X w + b, row kernels and X' R while cached.

There is one function for each kind of pass. The callers vouch for the shapes of the arrays.
"""

from enum import IntEnum

import numpy as np

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, isnan
from libc.string cimport memset

from ._algebra cimport multiply, product_time
from ._arrays cimport as_array, as_floats
from ._batch cimport (
    BIAS, LABELS, MASK, OUT, RESULT, WEIGHTS, X, Y, Axis, Batch, add_axis, run_batch, start_batch,
)
from ._features cimport Features, Matrix, copy_listed_rows, copy_rows, csr_rows, view_of
from ._isa cimport kernels_for
from ._losses cimport Target
from ._scratch cimport Scratch, borrow
from ._team cimport Task, interruptible_for, parallel_for, team_size
from .kernels cimport (
    FS_ARGMAX, FS_CURVATURE_DIAGONAL, FS_CURVATURE_PRODUCT, FS_F32, FS_F64, FS_LOSS, FS_LOSS_GRAD,
    FS_MAGNITUDES, FS_MAX_LANES, FS_OPS, FS_PLAIN, FS_PRODUCT_SCRATCH, FS_SOFTMAX, FS_SQUARES,
    FS_WEIGH, ceil_div, default_options, fs_copy, fs_flipped, fs_kernels, fs_lines, fs_op,
    fs_op_name, fs_options, fs_product, fs_range, fs_shifted, fs_size_of, fs_sparse, fs_view,
    no_view, padded, round_up,
)
from .tuning cimport (
    BLOCK_BYTES, COPIED_BYTES_PER_NS, COPIES_SHARE, DEEPEST_BLOCK, DEEPEST_SHARED_BLOCK,
    EVEN_PANELS, EVEN_TASKS, FEWEST_LOGITS_BYTES, FEWEST_SLAB_ROWS, FEW_CLASSES, FEW_COLUMNS,
    HEAD_BYTES, IDLE_OUTPUTS, INNER_DEPTH, LEAST_WORK, LOGITS_BYTES, MAX_SLABS, OUTER_DEPTH,
    PANEL_BYTES, PICKING_OUTPUTS, ROW_BYTES_PER_NS, ROW_KERNEL_COST, SHARED_SPARSE_BYTES,
    SHARED_SPARSE_OUTPUTS, SHORTEST_SLAB, SHORTEST_TILE, SLABS_BYTES, SPARSE_DEPTH,
    SPARSE_ENTRY_COST, STINT, TALLEST_PANEL,
)

cnp.import_array()

include "pass.pxi"
include "sparse.pxi"
include "block.pxi"
include "examples.pxi"
include "head.pxi"

Op = IntEnum("Op", {fs_op_name(op).decode(): op for op in range(FS_OPS)}, module=__name__)


def prefers_fortran(bint sparse, Py_ssize_t outputs):
    """Whether passes are fastest with w (columns x outputs), and the sums, in Fortran order."""
    return not sparse and outputs < FEW_CLASSES


def apply_layer(
    Features features not None, w, b, int op, double rate, Py_ssize_t classes,
    cnp.ndarray out not None, dtype,
):
    """Fill `out` with a row kernel's result on X w + b, computed in `dtype`.

    Returns whether every X w + b was finite and, in float32, the largest magnitude in X.
    """
    cdef Pass p
    w, b = as_floats(w, "coef_"), as_floats(b, "intercept_")
    start_pass(&p, features, dtype, classes, len(b))
    cdef Step *step = add_step(&p, op)
    step.w, step.b, step.options.rate = view_of(w), fs_flipped(view_of(b)), rate
    step.totals = op == FS_WEIGH  # which makes it load its weights of 1
    if op == FS_ARGMAX:
        step.results = view_of(out)
    else:
        step.out = view_of(out)
    p.measured = SCORES | (ENTRIES if p.kernels.type == FS_F32 else 0)
    run_pass(&p)
    cdef Outcome *outcome = p.outcomes
    return not isnan(outcome.scores.high), max(outcome.entries.high, -outcome.entries.low)


def column_sums(Features features not None, factors, bint squares, bint fortran=False):
    """X' R in float64, with a last column of ones in X, and then (X * X)' R if `squares`.

    R is `factors`. The result is flat, with its matrices in C or `fortran` order.
    """
    cdef Pass p
    factors = as_floats(factors, "factors")
    start_pass(&p, features, np.float64, factors.shape[1], factors.shape[1])
    cdef Step *step = add_step(&p, FS_WEIGH)
    step.x, step.totals = view_of(factors), True
    p.sums, p.fortran = MOMENTS if squares else LINEAR, fortran
    return run_pass(&p)
