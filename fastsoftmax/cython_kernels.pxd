# Serial kernels on one contiguous row of n entries, for Cython and Numba. They need no GIL and
# start no threads. Names begin with s for float and d for double.
#
# `out` may be `x`, but must not overlap it otherwise. The int results are 0, or -1 if there was
# no memory for a buffer, in which case the real results are NaN. A label outside [0, n) gives NaN.

cdef int ssoftmax(const float *x, float *out, Py_ssize_t n) noexcept nogil
cdef int dsoftmax(const double *x, double *out, Py_ssize_t n) noexcept nogil

cdef int slog_softmax(const float *x, float *out, Py_ssize_t n) noexcept nogil
cdef int dlog_softmax(const double *x, double *out, Py_ssize_t n) noexcept nogil

cdef float slogsumexp(const float *x, Py_ssize_t n) noexcept nogil
cdef double dlogsumexp(const double *x, Py_ssize_t n) noexcept nogil

# These return the loss, and write its gradient to `out` unless that is NULL.
cdef float scross_entropy(const float *x, float *out, Py_ssize_t n, Py_ssize_t label) noexcept nogil
cdef double dcross_entropy(
    const double *x, double *out, Py_ssize_t n, Py_ssize_t label
) noexcept nogil
