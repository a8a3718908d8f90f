"""The only OpenMP region, and the decision whether to enter it.

A team is slower than one thread when its workers must wait for a core: beside BLAS's spinning
workers, under a CPU quota, or among busy processes. So each region's time is compared with what
one thread would have taken, and when the losses outrun the gains the team rests for a while.
"""

import operator
import os

from cython.parallel cimport prange
from libc.math cimport INFINITY

from .kernels cimport fs_enter_float_mode, fs_leave_float_mode


cdef extern from "team.h" nogil:
    enum: FS_OPENMP
    int omp_get_max_threads()
    Py_ssize_t fs_fetch_add(Py_ssize_t *counter, Py_ssize_t amount)
    Py_ssize_t fs_peek(Py_ssize_t *counter)
    double fs_nanoseconds()


cdef enum:
    MAX_THREADS = 256
    # All times are in nanoseconds.
    LEAST_WORK = 4_000  # less than this is not worth a region
    WORTH_HELPING = 50_000  # in a shorter region, looking at other cores' tasks costs more
    ALLOWANCE = 300_000  # what waking the team may cost
    MOST_CREDIT = 10_000_000
    LONGEST_REST = 2_000_000_000


cdef struct Share:  # one worker's tasks, on a cache line of their own
    Py_ssize_t next, end
    double pace  # its time per task
    char padding[104]


cdef int requested = 0  # by set_num_threads; 0 follows OpenMP
cdef int limit_when_requested = 0
cdef bint forked = False
cdef Py_ssize_t running = 0  # loops under way, in any thread
cdef double credit = ALLOWANCE, rest_until = 0, patience = 4

HAS_OPENMP = bool(FS_OPENMP)


cdef int thread_limit() noexcept nogil:
    cdef int limit = omp_get_max_threads()
    if forked or not FS_OPENMP:
        return 1
    if requested and limit >= limit_when_requested:
        return requested
    return min(limit, requested if requested else MAX_THREADS)


cdef int team_size(double nanoseconds) noexcept nogil:
    """One thread or the whole team, for work of this length: libgomp recreates its workers
    whenever the size changes. Nested and concurrent loops get one thread."""
    if nanoseconds < LEAST_WORK or fs_peek(&running) or fs_nanoseconds() < rest_until:
        return 1
    return thread_limit()


cdef void settle(double elapsed, double alone) noexcept nogil:
    """Book a region's gain or loss. Each rest in a row is longer, up to 256 times the loss."""
    global credit, rest_until, patience
    cdef double gain = alone - 1.1 * elapsed
    credit = min(credit + gain, <double>MOST_CREDIT)
    if credit == MOST_CREDIT:
        patience = 4
    elif credit < 0:
        rest_until = fs_nanoseconds() + min((ALLOWANCE - credit) * patience, <double>LONGEST_REST)
        patience = min(4 * patience, 256.0)
        credit = ALLOWANCE


cdef void work(Task task, void *context, Share *shares, int team, int worker) noexcept nogil:
    """Do the worker's own tasks, whose data it may still have cached, and then the others'."""
    cdef unsigned mode = fs_enter_float_mode()
    cdef double start = fs_nanoseconds()
    cdef Py_ssize_t index, done = 0
    cdef Share *share
    for offset in range(team):
        if offset == 1 and fs_nanoseconds() - start < WORTH_HELPING:
            break
        share = &shares[(worker + offset) % team]
        while fs_peek(&share.next) < share.end:
            index = fs_fetch_add(&share.next, 1)
            if index < share.end:
                task(context, index, worker)
                done += 1
    shares[worker].pace = (fs_nanoseconds() - start) / done if done else INFINITY
    fs_leave_float_mode(mode)


cdef void run_team(Task task, void *context, Py_ssize_t count, int team) noexcept nogil:
    cdef Share shares[MAX_THREADS]
    cdef double start = fs_nanoseconds(), pace = INFINITY
    cdef int worker
    for worker in range(team):
        shares[worker].next = count * worker // team
        shares[worker].end = count * (worker + 1) // team
    for worker in prange(team, num_threads=team, schedule="static", chunksize=1):
        work(task, context, shares, team, worker)
    for worker in range(team):
        pace = min(pace, shares[worker].pace)
    settle(fs_nanoseconds() - start, pace * count)


cdef void parallel_for(Task task, void *context, Py_ssize_t count, int team) noexcept nogil:
    """Call task(context, index, worker) for each index < count, with worker < team.

    A single task is free to start a loop of its own.
    """
    cdef bint first = count > 1 and fs_fetch_add(&running, 1) == 0
    cdef unsigned mode
    if first and team > 1:
        run_team(task, context, count, team)
    else:
        mode = fs_enter_float_mode()
        for index in range(count):
            task(context, index, 0)
        fs_leave_float_mode(mode)
    if count > 1:
        fs_fetch_add(&running, -1)


def set_num_threads(n):
    """Set how many threads large calls use, in the whole process.

    Other libraries are not affected, and results do not depend on it. A lower limit that
    threadpoolctl sets later still holds.

    Parameters
    ----------
    n : int
        From 1 to 256.
    """
    global requested, limit_when_requested, rest_until
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"n must be an integer, got {n!r}")
    if not 1 <= operator.index(n) <= MAX_THREADS:
        raise ValueError(f"n must be from 1 to {MAX_THREADS} threads, got {n}")
    requested, limit_when_requested, rest_until = n, omp_get_max_threads(), 0


def get_num_threads():
    """Return how many threads large calls use.

    Returns
    -------
    int
        The value given to `set_num_threads`, or else OpenMP's, which follows
        ``OMP_NUM_THREADS``. It is 1 without OpenMP, and in a forked child.
    """
    return thread_limit()


def _after_fork():
    # libgomp would wait for ever on the workers of the parent, whichever library started them.
    global forked
    forked = True


os.register_at_fork(after_in_child=_after_fork)
