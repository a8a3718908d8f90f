cimport numpy as cnp
from libc.stdint cimport uint64_t

from ._batch cimport Axis, Batch, MAX_AXES, OPERANDS


cdef struct Call:  # a batch, while its arrays are being attached
    Batch batch
    int ndim
    uint64_t class_axes  # one bit each
    Axis axes[<int>MAX_AXES]


cdef int type_of(cnp.ndarray array) except -2
cdef cnp.ndarray as_array(object value, str name)
cdef cnp.ndarray as_floats(object value, str name)
cdef cnp.ndarray filled_floats(object value, str name, double fill)
cdef object mask_of(object value)
cdef double as_number(object value, str name) except? -1
cdef int refuse_negative(cnp.ndarray array, str name) except -1
cdef cnp.dtype common_dtype(cnp.dtype a, cnp.dtype b)
cdef uint64_t parse_axis(object axis, int ndim) except 0
cdef uint64_t parse_axes(object axis, int ndim) except? 0

cdef void start_call(Call *call, int op, int type, cnp.ndarray x, uint64_t class_axes) noexcept
cdef int attach(Call *call, int operand, cnp.ndarray array, str name) except -1
cdef cnp.ndarray new_results(Call *call, cnp.dtype dtype, bint keepdims)
cdef cnp.ndarray destination(object out, cnp.ndarray like, cnp.dtype dtype, tuple inputs, int own)
cdef object deliver(cnp.ndarray written, object out)
cdef Py_ssize_t collect_axes(Call *call) noexcept
cdef int run(Call *call) except -1
