from .kernels cimport fs_kernels, fs_op, fs_options


cdef enum:
    # Operands. The first five have an entry per class, and the others one per row.
    X, Y, OUT, BIAS, MASK, LABELS, WEIGHTS, RESULT, EXTRA, OPERANDS
    MAX_AXES = 64


cdef struct Axis:
    Py_ssize_t size
    Py_ssize_t strides[<int>OPERANDS]


cdef struct Axes:
    int count
    Axis items[<int>MAX_AXES]


cdef struct Batch:  # a row kernel and the strided arrays to run it on
    const fs_kernels *kernels
    const fs_op *op
    fs_options options
    char *data[<int>OPERANDS]  # NULL where absent
    int types[<int>OPERANDS]
    Axes rows, classes
    double absent, fill  # the X, and the output, of masked entries
    double total  # after the run, the sum of the rows' results if `wants_total`
    bint wants_total, serial
    bint interruptible  # by Ctrl-C, which leaves the output partly written


cdef void start_batch(Batch *batch, const fs_kernels *kernels, int op) noexcept nogil
cdef void add_axis(Axes *axes, const Axis *axis) noexcept nogil
cdef int run_batch(Batch *batch) except -1 nogil
