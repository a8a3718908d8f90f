"""Runs a row kernel over segments of unequal lengths.

A call costs as much as a few hundred entries. So short segments wait in bins, by length, and a bin
is copied to a buffer and run as one regular batch. Longer ones are run where they lie. The way that
a segment takes depends on its own size alone, and so its bits do too.
"""

from libc.math cimport INFINITY
from libc.stdint cimport uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy, memset

from ._batch cimport OUT, RESULT, X, Axis, Batch, add_axis, run_batch, start_batch
from ._isa cimport kernels_for
from ._scratch cimport Scratch, borrow
from ._team cimport parallel_for, team_size
from .kernels cimport (
    FS_F64, FS_LOGSUMEXP, FS_MAX_LANES, FS_MAX_TRANSPOSE, ceil_div, fs_copy, fs_lines, fs_shifted,
    fs_size_of, fs_view, no_view, round_up,
)
from .tuning cimport (
    BINNED_SEGMENT, BIN_ENTRIES, FULLEST_BIN, RAGGED_TASK, ROW_BYTES_PER_NS, SEGMENT_TIME,
    SHARED_SEGMENT,
)

ctypedef fused entry:  # Entries are only moved here, so their size is all that counts.
    uint16_t
    uint32_t
    uint64_t

cdef enum:
    # Each length up to FS_MAX_TRANSPOSE has a bin. Longer ones are padded to whole vectors.
    BINS = FS_MAX_TRANSPOSE + BINNED_SEGMENT // FS_MAX_LANES
    BUFFER_ENTRIES = 2 * (BIN_ENTRIES + FS_MAX_LANES * BINNED_SEGMENT)
    MAX_TASKS = 256
    PIECE_BYTES = 16  # A copy of this size is one instruction, where a longer one would be a call.


cdef struct Bin:
    Py_ssize_t length, count, capacity
    Py_ssize_t segments[<int>FULLEST_BIN]


cdef struct Worker:
    Bin bins[<int>BINS]
    uint64_t buffer[<int>BUFFER_ENTRIES]


cdef struct Run:
    const Ragged *job
    Py_ssize_t tasks, longest_binned, shortest_shared
    uint64_t absent  # -inf in the type of x
    Worker *workers
    bint any_shared, failed


cdef void run_matrix(
    Run *run, fs_view x, fs_view out, Py_ssize_t classes, Py_ssize_t rows, bint serial
) noexcept nogil:
    """The views' lines are classes."""
    cdef const Ragged *job = run.job
    cdef Batch batch
    cdef Axis down, along
    cdef int result = RESULT if job.op == FS_LOGSUMEXP else OUT
    start_batch(&batch, job.kernels, job.op)
    memset(&down, 0, sizeof(Axis))
    along, batch.serial = down, serial
    batch.data[<int>X], batch.data[result] = x.data, out.data
    batch.types[<int>X] = batch.types[result] = x.type
    down.size, down.strides[<int>X] = classes, x.line
    down.strides[result] = out.line if result == OUT else 0
    along.size, along.strides[<int>X], along.strides[result] = rows, x.step, out.step
    add_axis(&batch.classes, &down)
    add_axis(&batch.rows, &along)
    if not run_batch(&batch):
        run.failed = True


cdef void run_alone(Run *run, Py_ssize_t segment, bint serial) noexcept nogil:
    cdef const Ragged *job = run.job
    cdef Py_ssize_t start = job.offsets[segment], length = job.offsets[segment + 1] - start
    cdef fs_view out = fs_shifted(job.out, segment if job.op == FS_LOGSUMEXP else start, 0)
    run_matrix(run, fs_shifted(job.x, start, 0), out, length, job.columns, serial)


cdef inline void move(entry *own, char *other, bint out) noexcept nogil:
    if out:
        (<entry *>other)[0] = own[0]
    else:
        own[0] = (<entry *>other)[0]


cdef inline void move_run(entry *own, char *other, Py_ssize_t step, Py_ssize_t n, bint out
                          ) noexcept nogil:
    cdef Py_ssize_t done = 0, piece = PIECE_BYTES // sizeof(entry)
    while step == sizeof(entry) and done + piece <= n:
        if out:
            memcpy(other + done * step, own + done, PIECE_BYTES)
        else:
            memcpy(own + done, other + done * step, PIECE_BYTES)
        done += piece
    for i in range(done, n):
        move(own + i, other + i * step, out)


cdef inline void move_bin(
    const Run *run, const Bin *bin, entry *buffer, Py_ssize_t pitch, fs_view array, bint out
) noexcept nogil:
    """Between the array and the buffer, whose lines are classes or, without a pitch, segments."""
    cdef const int64_t *offsets = run.job.offsets
    cdef Py_ssize_t columns = run.job.columns, count = bin.count, segment, length
    cdef Py_ssize_t starts[<int>FULLEST_BIN]
    cdef char *first
    cdef entry *own
    if columns == 1 and pitch:
        for place in range(count):
            starts[place] = offsets[bin.segments[place]] * array.line
        for k in range(bin.length):
            own, first = buffer + k * pitch, array.data + k * array.line
            for place in range(count):
                move(own + place, first + starts[place], out)
        return
    for place in range(count):
        segment = bin.segments[place]
        first = array.data + offsets[segment] * array.line
        length = offsets[segment + 1] - offsets[segment]
        if pitch:
            own = buffer + place * columns
            for k in range(length):
                move_run(own + k * pitch, first + k * array.line, array.step, columns, out)
            for k in range(length, 0 if out else bin.length):
                for j in range(columns):
                    own[k * pitch + j] = <entry>run.absent
        else:
            own = buffer + place * bin.length
            if not out:
                for k in range(<int>FS_MAX_LANES):
                    own[bin.length - FS_MAX_LANES + k] = <entry>run.absent
            move_run(own, first, array.line, length, out)


cdef void empty_bin_as(Run *run, Bin *bin, entry *buffer) noexcept nogil:
    cdef const Ragged *job = run.job
    cdef Py_ssize_t size = sizeof(entry), rows = bin.count * job.columns, pitch = 0
    cdef fs_view x = fs_view(<char *>buffer, size, bin.length * size, job.x.type)
    cdef entry *results = buffer + BUFFER_ENTRIES // 2
    if job.columns > 1 or bin.length <= FS_MAX_TRANSPOSE:
        # With whole vectors of rows, the batch's layout does not depend on how many there are.
        pitch = round_up(rows, FS_MAX_LANES)
        for k in range(bin.length if pitch > rows else 0):
            memset(buffer + (k + 1) * pitch - FS_MAX_LANES, 0, FS_MAX_LANES * size)
        x.line, x.step, rows = pitch * size, size, pitch
    move_bin(run, bin, buffer, pitch, job.x, False)
    if job.op != FS_LOGSUMEXP:
        run_matrix(run, x, x, bin.length, rows, True)
        move_bin(run, bin, buffer, pitch, job.out, True)
        return
    cdef fs_view out = fs_view(<char *>results, 0, size, x.type)
    run_matrix(run, x, out, bin.length, rows, True)
    for place in range(bin.count):
        for j in range(job.columns):
            out = fs_shifted(job.out, bin.segments[place], j)
            move(results + place * job.columns + j, out.data, True)


cdef bint is_regular(const Ragged *job, const Bin *bin) noexcept nogil:
    """Whether its segments follow one another, and have one length, as in a k-neighbour graph."""
    cdef const int64_t *offsets = job.offsets + bin.segments[0]
    if job.columns > 1 or bin.segments[bin.count - 1] - bin.segments[0] >= bin.count:
        return False
    for i in range(bin.count if bin.length > FS_MAX_TRANSPOSE else 0):
        if offsets[i + 1] - offsets[i] != offsets[1] - offsets[0]:
            return False
    return True


cdef void run_regular(Run *run, const Bin *bin) noexcept nogil:
    """Such segments are the rows of a matrix as they lie."""
    cdef const Ragged *job = run.job
    cdef Py_ssize_t segment = bin.segments[0], start = job.offsets[segment]
    cdef Py_ssize_t length = job.offsets[segment + 1] - start
    cdef bint reduces = job.op == FS_LOGSUMEXP
    cdef fs_view x = fs_shifted(job.x, start, 0)
    cdef fs_view out = fs_shifted(job.out, segment if reduces else start, 0)
    x.step, out.step = length * x.line, (1 if reduces else length) * out.line
    run_matrix(run, x, out, length, bin.count, True)


cdef void empty_bin(Run *run, Bin *bin, uint64_t *buffer) noexcept nogil:
    cdef Py_ssize_t size = fs_size_of(run.job.x.type)
    if is_regular(run.job, bin):
        run_regular(run, bin)
    elif size == 8:
        empty_bin_as(run, bin, buffer)
    elif size == 4:
        empty_bin_as(run, bin, <uint32_t *>buffer)
    else:
        empty_bin_as(run, bin, <uint16_t *>buffer)
    bin.count = 0


cdef inline Py_ssize_t bin_of(Py_ssize_t length) noexcept nogil:
    return min(length - 1, FS_MAX_TRANSPOSE - 1 + (length - 1) // FS_MAX_LANES)


cdef Py_ssize_t first_segment(const Run *run, Py_ssize_t task) noexcept nogil:
    """Tasks get about equal numbers of entries and segments together."""
    cdef Py_ssize_t low = 0, high = run.job.segments, middle
    cdef Py_ssize_t goal = (run.job.offsets[high] + high) * task // run.tasks
    while low < high:
        middle = (low + high) // 2
        if run.job.offsets[middle] + middle < goal:
            low = middle + 1
        else:
            high = middle
    return low


cdef void run_task(void *context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Run *run = <Run *>context
    cdef const Ragged *job = run.job
    cdef Worker *own = run.workers + worker
    cdef Py_ssize_t length
    cdef Bin *bin
    for index in range(<int>BINS):
        bin = &own.bins[index]
        bin.length = max(index + 1, (index + 2 - FS_MAX_TRANSPOSE) * FS_MAX_LANES)
        bin.capacity = min(<Py_ssize_t>FULLEST_BIN, BIN_ENTRIES // (bin.length * job.columns))
        bin.count = 0
    for segment in range(first_segment(run, task), first_segment(run, task + 1)):
        length = job.offsets[segment + 1] - job.offsets[segment]
        if 0 < length <= run.longest_binned:
            bin = &own.bins[bin_of(length)]
            bin.segments[bin.count] = segment
            bin.count += 1
            if bin.count >= bin.capacity:
                empty_bin(run, bin, own.buffer)
        elif length >= run.shortest_shared:
            run.any_shared = True
        elif length:
            run_alone(run, segment, True)
        elif job.op == FS_LOGSUMEXP:
            for j in range(job.columns):
                memcpy(fs_shifted(job.out, segment, j).data, &run.absent, fs_size_of(job.x.type))
    for index in range(<int>BINS):
        if own.bins[index].count:
            empty_bin(run, &own.bins[index], own.buffer)


cdef int run_ragged(const Ragged *job) except -1:
    cdef Py_ssize_t entries = job.offsets[job.segments] * job.columns
    cdef double time = 2.0 * entries * job.kernels.size / ROW_BYTES_PER_NS
    time += <double>SEGMENT_TIME * job.segments
    cdef int team = team_size(time)
    if job.columns == 0:
        return 0
    cdef Scratch scratch = borrow(team * sizeof(Worker))
    cdef Run run = Run(
        job, min(<Py_ssize_t>MAX_TASKS, 2 * team * (1 + <Py_ssize_t>(time / team / RAGGED_TASK))),
        min(<Py_ssize_t>BINNED_SEGMENT, 2 * BINNED_SEGMENT // job.columns),
        # A segment that is much of the whole gets the team to itself.
        ceil_div(max(<Py_ssize_t>SHARED_SEGMENT, entries // (4 * team)), job.columns),
        0, <Worker *>scratch.data, False, False,
    )
    run.tasks = run.tasks if team > 1 else 1
    cdef double lowest = -INFINITY
    cdef fs_view absent = fs_view(<char *>&run.absent, 0, 0, job.x.type)
    cdef fs_copy copy = fs_copy(1, 1, absent, no_view(), no_view(), 0)
    kernels_for(FS_F64).scatter(&copy, fs_lines(&lowest, 1))
    with nogil:
        parallel_for(run_task, &run, run.tasks, team)
        for segment in range(job.segments if run.any_shared else 0):
            if job.offsets[segment + 1] - job.offsets[segment] >= run.shortest_shared:
                run_alone(&run, segment, False)
    if run.failed:
        raise MemoryError("no memory for the kernel's buffers")
    return 0
