from libc.stdint cimport int64_t

from .kernels cimport fs_kernels, fs_view


cdef struct Ragged:  # a row kernel, for each column of each segment of a matrix's lines
    const fs_kernels *kernels
    int op
    fs_view x
    fs_view out  # shaped like x or, for logsumexp, with a line for each segment
    Py_ssize_t columns, segments
    const int64_t *offsets


cdef int run_ragged(const Ragged *job) except -1
