# A product of a block of sparse rows, which the whole team shares if there is only one slab.

cdef struct SparseProduct:
    const Pass *p
    Py_ssize_t first, rows, tasks
    fs_view by_column, by_row
    int entries  # what a backward product makes of X


cdef void forward_task(void *context, Py_ssize_t task, int _worker) noexcept nogil:
    cdef SparseProduct *s = <SparseProduct *>context
    cdef Py_ssize_t start = s.rows * task // s.tasks, end = s.rows * (task + 1) // s.tasks
    cdef fs_sparse x = csr_rows(&s.p.x, s.first + start, end - start)
    cdef fs_lines z = lines_of(s.p, fs_shifted(s.by_row, start, 0))
    s.p.kernels.sparse_forward(&x, s.p.outputs, lines_of(s.p, s.by_column), z)


cdef void backward_task(void *context, Py_ssize_t task, int _worker) noexcept nogil:
    """Each column adds its rows in their order, however many tasks there are."""
    cdef SparseProduct *s = <SparseProduct *>context
    cdef fs_sparse x = csr_rows(&s.p.x, s.first, s.rows)
    x.task, x.tasks = task, s.tasks if s.tasks > 1 else 0
    s.p.kernels.sparse_backward(
        &x, s.p.outputs, lines_of(s.p, s.by_row), lines_of(s.p, s.by_column), s.entries
    )


cdef void sparse_product(Task task, SparseProduct s) noexcept nogil:
    if s.tasks > 1 and s.p.outputs >= SHARED_SPARSE_OUTPUTS:
        parallel_for(task, &s, s.tasks, s.tasks)
    else:
        s.tasks = 1
        task(&s, 0, 0)
