"""Finds each row's largest logits with a heap of the best so far.

Most of a heap's time would go on entries that later ones push out. So where it pays, a first scan
finds a threshold that few entries but the wanted ones exceed.
"""

from libc.math cimport INFINITY, NAN, isnan
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from ._batch cimport MASK, OPERANDS, OUT, RESULT, X, Y, Axis
from ._isa cimport kernels_for
from ._scratch cimport Scratch, borrow
from ._team cimport interruptible_for, team_size
from .kernels cimport (
    FS_BOOL, FS_F32, FS_F64, FS_MAX_LANES, fs_copy, fs_kernels, fs_lines, fs_shifted, fs_view,
    no_view, round_up,
)
from .tuning cimport (
    GROUPS_PER_ENTRY, HEAP_TIME, ROW_BYTES_PER_NS, TASK_TIME, THRESHOLD_TIME, TILE_BYTES,
)


cdef struct Heap:  # The worst is first: the least value and, among equals, the highest index.
    double *values
    int64_t *indices
    Py_ssize_t size


cdef struct Selection:
    const Batch *batch
    Axis classes
    Py_ssize_t count, rows, tasks, scratch_bytes
    Py_ssize_t groups  # whose maxima give the threshold, or 0 for none
    char *scratch


cdef inline bint is_worse(double value, int64_t index, double other, int64_t other_index
                          ) noexcept nogil:
    return (value < other) | (value == other) & (index > other_index)


cdef inline void sink(Heap h, Py_ssize_t place, double value, int64_t index) noexcept nogil:
    """Put an entry at this place, or as far below it as it belongs."""
    cdef Py_ssize_t child = 2 * place + 1, other
    while child < h.size:
        other = min(child + 1, h.size - 1)
        child += is_worse(h.values[other], h.indices[other], h.values[child], h.indices[child])
        if not is_worse(h.values[child], h.indices[child], value, index):
            break
        h.values[place], h.indices[place] = h.values[child], h.indices[child]
        place, child = child, 2 * child + 1
    h.values[place], h.indices[place] = value, index


cdef inline double entry(const fs_kernels *kernels, const char *x, Py_ssize_t j) noexcept nogil:
    return (<float *>x)[j] if kernels.type == FS_F32 else (<double *>x)[j]


cdef Py_ssize_t read_piece(
    const Selection *s, fs_view row, fs_view mask, Py_ssize_t first, char *buffer, const char **x
) noexcept nogil:
    """Point x at the row from `first` on, in the kernels' type, and return how far that goes."""
    cdef const fs_kernels *kernels = s.batch.kernels
    cdef Py_ssize_t length = s.classes.size - first
    if mask.data == NULL and row.type == kernels.type and row.step == kernels.size:
        x[0] = fs_shifted(row, 0, first).data
        return length
    x[0], length = buffer, min(length, TILE_BYTES // kernels.size)
    cdef fs_copy copy = fs_copy(
        1, length, fs_shifted(row, 0, first), fs_shifted(mask, 0, first), no_view(), -INFINITY
    )
    kernels.gather(&copy, fs_lines(buffer, 0))
    return length


cdef double find_threshold(const Selection *s, fs_view row, fs_view mask, char *scratch
                           ) noexcept nogil:
    """A value that enough entries exceed, or NaN. It comes from the maxima of groups of entries."""
    cdef const fs_kernels *kernels = s.batch.kernels
    cdef char *maxima = scratch + TILE_BYTES
    cdef const char *x
    cdef Py_ssize_t first = 0, length
    for j in range(s.groups):
        if kernels.type == FS_F32:
            (<float *>maxima)[j] = -INFINITY
        else:
            (<double *>maxima)[j] = -INFINITY
    while first < s.classes.size:
        length = read_piece(s, row, mask, first, scratch, &x)
        kernels.raise_maxima(length, x, s.groups, maxima)
        first += length
    return kernels.threshold_for(s.count, s.groups, maxima)


cdef void scan(const Selection *s, fs_view row, fs_view mask, Heap heap, char *scratch
               ) noexcept nogil:
    """Fill the heap from a row that has no NaN."""
    cdef const fs_kernels *kernels = s.batch.kernels
    cdef double threshold = find_threshold(s, row, mask, scratch) if s.groups else NAN
    cdef Py_ssize_t first = 0, vacant = heap.size, length, j
    cdef const char *x
    while first < s.classes.size:
        length, j = read_piece(s, row, mask, first, scratch, &x), 0
        while j < length:
            if not isnan(threshold):
                j += kernels.first_above(length - j, x + j * kernels.size, threshold)
            if j < length:
                vacant = max(vacant - 1, 0)  # The heap is built from its leaves up.
                sink(heap, vacant, entry(kernels, x, j), first + j)
                threshold = threshold if vacant else heap.values[0]
                j += 1
        first += length


cdef void sort(Heap heap) noexcept nogil:
    """The best comes first."""
    while heap.size > 1:
        heap.size -= 1
        value, index = heap.values[heap.size], heap.indices[heap.size]
        heap.values[heap.size], heap.indices[heap.size] = heap.values[0], heap.indices[0]
        sink(heap, 0, value, index)


cdef void list_in_order(const Selection *s, fs_view mask, Heap heap) noexcept nogil:
    """For a row without a distribution: its entries as NaN, and then the absent ones."""
    cdef Py_ssize_t found = 0
    for absent in range(2):
        for j in range(s.classes.size):
            if found < heap.size and absent == (mask.data != NULL and not mask.data[j * mask.step]):
                heap.values[found], heap.indices[found] = -INFINITY if absent else NAN, j
                found += 1


cdef void select_in_row(const Selection *s, char **data, char *scratch) noexcept nogil:
    cdef const Batch *b = s.batch
    cdef const Py_ssize_t *steps = &s.classes.strides[0]
    cdef double *values = <double *>(scratch + 2 * TILE_BYTES)
    cdef Heap heap = Heap(values, <int64_t *>(values + s.count), s.count)
    cdef fs_view mask = fs_view(data[<int>MASK], 0, steps[<int>MASK], FS_BOOL)
    cdef fs_view out = fs_view(data[<int>OUT], 0, steps[<int>OUT], b.types[<int>OUT])
    cdef double log_sum = (<double *>data[<int>RESULT])[0], top
    if isnan(log_sum):
        list_in_order(s, mask, heap)
    else:
        scan(s, fs_view(data[<int>X], 0, steps[<int>X], b.types[<int>X]), mask, heap, scratch)
        sort(heap)
        top = values[0]
        for j in range(s.count):  # The difference of two halves cannot overflow.
            values[j] = (values[j] / 2 - top / 2) * (2 * b.options.rate) - log_sum
    cdef fs_copy copy = fs_copy(1, s.count, out, no_view(), no_view(), 0)
    kernels_for(FS_F64).scatter(&copy, fs_lines(values, 0))
    for j in range(s.count):
        (<int64_t *>(data[<int>Y] + j * steps[<int>Y]))[0] = heap.indices[j]


cdef void select_in_rows(void *context, Py_ssize_t task, int worker) noexcept nogil:
    cdef const Selection *s = <Selection *>context
    cdef const Axis *axis
    cdef char *data[<int>OPERANDS]
    cdef Py_ssize_t rest, place
    for row in range(s.rows * task // s.tasks, s.rows * (task + 1) // s.tasks):
        memcpy(data, s.batch.data, sizeof(data))
        rest = row
        for i in range(s.batch.rows.count):
            axis = &s.batch.rows.items[i]
            place, rest = rest % axis.size, rest // axis.size
            for operand in range(<int>OPERANDS):
                if data[operand] != NULL:
                    data[operand] += place * axis.strides[operand]
        select_in_row(s, data, s.scratch + worker * s.scratch_bytes)


cdef int select_largest(Batch *batch, Py_ssize_t count) except -1:
    """Write each row's `count` largest log-probabilities to OUT, and their places to Y.

    The batch has one class axis, and RESULT holds, in float64, what FS_LOG_SUM gave for it.
    """
    cdef Selection s
    memset(&s, 0, sizeof(s))
    s.batch, s.count, s.rows, s.classes.size = batch, count, 1, 1
    if batch.classes.count:
        s.classes = batch.classes.items[0]
    for i in range(batch.rows.count):
        s.rows *= batch.rows.items[i].size
    if count == 0 or s.rows == 0:
        return 0
    cdef double scan_time = s.classes.size * batch.kernels.size // ROW_BYTES_PER_NS
    cdef double time = scan_time + count * HEAP_TIME
    if count * HEAP_TIME > scan_time + THRESHOLD_TIME:
        s.groups = min(round_up(GROUPS_PER_ENTRY * count, FS_MAX_LANES), s.classes.size)
        s.groups = min(s.groups // FS_MAX_LANES * FS_MAX_LANES, TILE_BYTES // batch.kernels.size)
        s.groups = s.groups if s.groups > count else 0
    cdef int team = team_size(time * s.rows)
    s.tasks = min(s.rows, 1 + <Py_ssize_t>(time * s.rows / TASK_TIME))
    # A worker's scratch holds a piece of the row, the groups' maxima, and the heap.
    s.scratch_bytes = round_up(2 * TILE_BYTES + count * (sizeof(double) + sizeof(int64_t)), 64)
    cdef Scratch scratch = borrow(team * s.scratch_bytes)
    s.scratch = scratch.data
    with nogil:
        interruptible_for(select_in_rows, &s, s.tasks, team, time * s.rows)
    return 0
