from ._batch cimport Batch


cdef int select_largest(Batch *batch, Py_ssize_t count) except -1
