"""Linear algebra on the team: products, vector operations and Cholesky factors."""

import numpy as np

cimport numpy as cnp
from cython cimport floating

from ._features cimport view_of
from ._isa cimport kernels_for
from ._scratch cimport Scratch, borrow
from ._team cimport interruptible_for, parallel_for, team_size
from .kernels cimport (
    FS_F32, FS_F64, FS_PRODUCT_SCRATCH, ceil_div, fs_flipped, fs_lines, fs_range,
    fs_shifted, fs_transposed,
    fs_view, round_up,
)
from .tuning cimport (
    CHOLESKY_PANEL, EVEN_TASKS, NARROWEST_TILE, PRODUCT_BYTES_PER_NS, PRODUCT_OVERHEAD,
    ROW_BYTES_PER_NS, SHORTEST_TILE, TILE_COLUMN_STEP, TILE_COLUMNS, TILE_ROW_STEP, TILE_ROWS,
    SHARED_VECTOR_BYTES, VECTOR_BYTES_PER_NS, VECTOR_PIECE,
)

cnp.import_array()

include "product.pxi"
include "vectors.pxi"
include "cholesky.pxi"
include "active_set.pxi"
include "householder.pxi"


cdef const fs_kernels *kernels_of(cnp.ndarray a, cnp.ndarray b) except NULL:
    cdef int type = cnp.PyArray_TYPE(a)
    if (
        type not in (cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) or type != cnp.PyArray_TYPE(b)
        or not cnp.PyArray_SAMESHAPE(a, b)
        or not (cnp.PyArray_ISCARRAY_RO(a) and cnp.PyArray_ISCARRAY_RO(b))
    ):
        raise TypeError("expected contiguous arrays of one shape and float type")
    return kernels_for(FS_F32 if type == cnp.NPY_FLOAT32 else FS_F64)


def matmul(cnp.ndarray a not None, cnp.ndarray b not None):
    """The product of two aligned float matrices: in float32 if both are, and else in float64."""
    cdef cnp.ndarray c = np.zeros((a.shape[0], b.shape[1]), np.result_type(a, b))
    cdef const fs_kernels *kernels = kernels_of(c, c)
    cdef fs_product p = fs_product(
        c.shape[0], c.shape[1], a.shape[1], view_of(a), view_of(b), view_of(c), False, False,
        NULL, 0, False,
    )
    cdef int team = team_size(product_time(kernels, <double>p.m * p.n * p.k))
    cdef Scratch scratch = borrow(team * FS_PRODUCT_SCRATCH)
    with nogil:
        multiply(kernels, p, scratch.data, team)
    return c
