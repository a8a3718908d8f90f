cimport numpy as cnp
from libc.stdint cimport uint64_t

from ._arrays cimport Call
from .kernels cimport fs_options


cdef class Target:
    cdef readonly cnp.ndarray labels, soft, weights, class_weight
    cdef readonly bint reduces
    cdef readonly bint has_weight  # whether any row counts
    cdef readonly bint wide  # whether the loss must be computed in float64
    cdef fs_options options

    cdef set_options(self, Py_ssize_t classes, reduction, ignore_index, label_smoothing)
    cdef set_stabilisers(self, softcap, z_loss)
    cdef int row_type(self) noexcept
    cdef double set_class_weight(self, cnp.ndarray weights) except -1
    cdef double total_weight(self, uint64_t class_axis) except? -1
    cdef attach_rows(self, Call *call)
