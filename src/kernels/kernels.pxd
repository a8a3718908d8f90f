# The declarations of kernels.h, which explains them.
from libc.math cimport INFINITY
from libc.stdint cimport int32_t, int64_t


cdef extern from "kernels/kernels.h" nogil:
    enum:
        FS_F32, FS_F64, FS_F16, FS_BF16, FS_BOOL, FS_I32, FS_I64
        FS_RESULT, FS_EXTRA, FS_SLOTS, FS_MAX_LANES, FS_MAX_TRANSPOSE, FS_MAX_GROUP, FS_MAX_TERMS
        FS_PRODUCT_SCRATCH, FS_PROBIT_SCRATCH
        FS_PLAIN, FS_SQUARES, FS_MAGNITUDES

    enum:
        FS_SOFTMAX, FS_LOG_SOFTMAX, FS_LOGSUMEXP, FS_SIGNED_LOGSUMEXP, FS_ARGMAX
        FS_SOFTMAX_AND_LOGSUMEXP, FS_LOG_SUM, FS_SOFTMAX_BACKWARD, FS_LOG_SOFTMAX_BACKWARD
        FS_LABEL_MASS, FS_SOFT_LABEL_MASS, FS_LOSS, FS_LOSS_GRAD, FS_LOSS_OF_PROBS
        FS_ENTROPY, FS_ENTROPY_OF_PROBS, FS_KL, FS_KL_OF_PROBS
        FS_CURVATURE_PRODUCT, FS_CURVATURE_DIAGONAL, FS_WEIGH
        FS_PROBIT, FS_LOG_PROBIT, FS_OPS

    ctypedef struct fs_view:
        char *data
        Py_ssize_t line, step
        int type

    ctypedef struct fs_lines:
        void *data
        Py_ssize_t pitch

    ctypedef struct fs_copy:
        Py_ssize_t lines, length
        fs_view array, mask, centre
        double fill

    ctypedef struct fs_options:
        double rate, scale, limit, smoothing, cap, z_loss, class_total
        double logit_rate, logit_rate_rest
        const void *class_weight
        int64_t classes, ignore_index

    ctypedef struct fs_tile:
        Py_ssize_t rows, classes, first_class
        bint across, recentred
        int type
        fs_lines x, y, out, kept, stats
        fs_view ahead[2]
        fs_view labels, weights
        const fs_options *options

    ctypedef struct fs_stage:
        void (*sweep)(const fs_tile *) noexcept nogil
        void (*finish)(const fs_tile *) noexcept nogil
        int slot, count
        bint maximum

    ctypedef struct fs_op:
        fs_stage stages[3]
        int count, cost
        bint keeps, whole_rows, takes_halves
        void (*overlapped)(const fs_tile *) noexcept nogil

    ctypedef struct fs_product:
        Py_ssize_t m, n, k
        fs_view a, b, c
        bint add, upper
        const char *ahead
        Py_ssize_t ahead_bytes
        bint rounds

    ctypedef struct fs_sparse:
        Py_ssize_t rows
        const char *starts
        const char *columns
        const char *values
        int index_type, value_type, task, tasks

    ctypedef struct fs_sketched_row:
        const float *x
        const char *ahead
        Py_ssize_t ahead_step, columns, count
        const int32_t *classes
        const float *curvatures

    ctypedef struct fs_range:
        double low, high

    ctypedef struct fs_kernels:
        bint (*supported)() noexcept nogil
        int type, size, lanes
        const fs_op *ops
        void (*stream)(const fs_op *, const fs_tile *, Py_ssize_t) noexcept nogil
        void (*load_rows)(const fs_tile *) noexcept nogil
        double (*sum_results)(const fs_tile *) noexcept nogil
        void (*gather)(const fs_copy *, fs_lines) noexcept nogil
        void (*scatter)(const fs_copy *, fs_lines) noexcept nogil
        void (*add_bias)(const fs_tile *, fs_lines, fs_view, fs_view) noexcept nogil
        void (*cap)(Py_ssize_t, double, void *, void *) noexcept nogil
        double (*probit_derivatives)(
            Py_ssize_t, const double *, Py_ssize_t, double *, double *, void *
        ) noexcept nogil
        bint (*choose_origins)(const fs_tile *) noexcept nogil
        Py_ssize_t (*present_classes)(const fs_tile *, fs_view) noexcept nogil
        void (*fill_classes)(const fs_tile *, Py_ssize_t, double) noexcept nogil
        Py_ssize_t (*first_above)(Py_ssize_t, const void *, double) noexcept nogil
        void (*raise_maxima)(Py_ssize_t, const void *, Py_ssize_t, void *) noexcept nogil
        double (*threshold_for)(Py_ssize_t, Py_ssize_t, void *) noexcept nogil
        void (*product)(const fs_product *, void *) noexcept nogil
        void (*sparse_forward)(const fs_sparse *, Py_ssize_t, fs_lines, fs_lines) noexcept nogil
        void (*sparse_backward)(
            const fs_sparse *, Py_ssize_t, fs_lines, fs_lines, int
        ) noexcept nogil
        void (*sketch_product)(const fs_sketched_row *, fs_lines, fs_lines, void *) noexcept nogil
        void (*sketch_moments)(const fs_sketched_row *, fs_lines, fs_lines, void *) noexcept nogil
        void (*multiply)(Py_ssize_t, const void *, const void *, void *) noexcept nogil
        void (*add_scaled)(Py_ssize_t, double, const void *, void *) noexcept nogil
        double (*dot)(Py_ssize_t, const void *, const void *) noexcept nogil
        bint (*cholesky)(Py_ssize_t, Py_ssize_t, fs_lines, void *) noexcept nogil
        void (*substitute)(Py_ssize_t, fs_lines, void *, bint) noexcept nogil
        void (*magnitudes)(Py_ssize_t, void *) noexcept nogil
        fs_range (*extremes)(Py_ssize_t, Py_ssize_t, fs_lines) noexcept nogil
        void (*exp)(Py_ssize_t, const void *, void *) noexcept nogil
        void (*log)(Py_ssize_t, const void *, void *) noexcept nogil

    fs_view fs_shifted(fs_view, Py_ssize_t, Py_ssize_t)
    fs_view fs_flipped(fs_view)
    fs_product fs_transposed(fs_product)
    const char *fs_op_name(int id)
    Py_ssize_t fs_size_of(int type)


cdef extern from "runtime/float_mode.h" nogil:
    unsigned fs_enter_float_mode()
    void fs_leave_float_mode(unsigned saved)


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return ceil_div(a, b) * b


cdef inline Py_ssize_t padded(Py_ssize_t length) noexcept nogil:
    """Whole vectors, and an odd number of them, so that lines spread over the cache's sets."""
    return round_up(length, FS_MAX_LANES) | FS_MAX_LANES


cdef inline fs_view no_view() noexcept nogil:
    return fs_view(NULL, 0, 0, 0)


cdef inline fs_options default_options() noexcept nogil:
    return fs_options(
        rate=1, logit_rate=1, logit_rate_rest=0, scale=1, limit=INFINITY, smoothing=0, cap=0,
        z_loss=0, class_total=0, class_weight=NULL, classes=1, ignore_index=-1,
    )


cdef inline char *aligned(char *memory) noexcept nogil:
    """The next cache line. Allocate 64 bytes more than is needed."""
    return memory + (-<size_t>memory & 63)
