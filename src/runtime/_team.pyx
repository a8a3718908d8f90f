"""The only OpenMP region, and the decision whether to enter it.

A team is slower than one thread when its workers must wait for a core: beside BLAS's spinning
workers, under a CPU quota, or among busy processes. So each region's time is compared with what
one thread would have taken, and when the losses outrun the gains the team rests for a while.
"""

import operator

from . import _platform

from cpython.exc cimport PyErr_CheckSignals
from cython.parallel cimport prange
from libc.math cimport INFINITY

from .kernels cimport fs_enter_float_mode, fs_leave_float_mode
from .tuning cimport (
    ALLOWANCE, FIRST_PATIENCE, LEAST_GAIN_PERCENT, LEAST_WORK, LONGEST_REST, MOST_CREDIT,
    MOST_PATIENCE, STINT, WORTH_HELPING,
)


cdef extern from "runtime/platform.h" nogil:
    enum: FS_OPENMP
    int omp_get_max_threads()
    void fs_dismiss_workers()
    Py_ssize_t fs_fetch_add(Py_ssize_t *counter, Py_ssize_t amount)
    Py_ssize_t fs_peek(Py_ssize_t *counter)
    double fs_nanoseconds()


cdef enum:
    MAX_THREADS = 256


cdef struct Share:  # one worker's tasks, on a cache line of their own
    Py_ssize_t next, end
    double pace  # its time per task
    char padding[104]  # to 128 bytes, since CPUs fetch cache lines in pairs


cdef int requested = 0  # by set_num_threads; 0 follows OpenMP
cdef bint forked = _platform.MAY_HAVE_INHERITED_OPENMP
cdef Py_ssize_t running = 0  # loops under way, in any thread
cdef double credit = ALLOWANCE, rest_until = 0, patience = FIRST_PATIENCE
cdef double unwatched = 0  # the work of short loops since the last look for Ctrl-C

HAS_OPENMP = bool(FS_OPENMP)


cdef int thread_limit() noexcept nogil:
    if forked or not FS_OPENMP:
        return 1
    return requested if requested else min(omp_get_max_threads(), MAX_THREADS)


cdef int team_size(double nanoseconds) noexcept nogil:
    """One thread or the whole team, for work of this length: libgomp recreates its workers
    whenever the size changes. Nested and concurrent loops get one thread."""
    if nanoseconds < LEAST_WORK or fs_peek(&running) or fs_nanoseconds() < rest_until:
        return 1
    return thread_limit()


cdef void settle(double elapsed, double alone) noexcept nogil:
    """Book a region's gain or loss. Each rest in a row is longer."""
    global credit, rest_until, patience
    cdef double gain = alone - (1 + LEAST_GAIN_PERCENT / 100.0) * elapsed
    credit = min(credit + gain, <double>MOST_CREDIT)
    if credit == MOST_CREDIT:
        patience = FIRST_PATIENCE
    elif credit < 0:
        rest_until = fs_nanoseconds() + min((ALLOWANCE - credit) * patience, <double>LONGEST_REST)
        patience = min(FIRST_PATIENCE * patience, <double>MOST_PATIENCE)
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


cdef struct Stint:
    Task task
    void *context
    Py_ssize_t first


cdef void run_in_stint(void *context, Py_ssize_t index, int worker) noexcept nogil:
    cdef Stint *stint = <Stint *>context
    stint.task(stint.context, stint.first + index, worker)


cdef int look_for_signals() except -1 with gil:
    global unwatched
    unwatched = 0
    return PyErr_CheckSignals()


cdef int interruptible_for(
    Task task, void *context, Py_ssize_t count, int team, double nanoseconds
) except -1 nogil:
    """Like `parallel_for`, for about that much work, but Ctrl-C ends it between two tasks.

    It runs Python's signal handlers, so no task may call it.
    """
    global unwatched
    if nanoseconds < STINT:
        parallel_for(task, context, count, team)
        unwatched += nanoseconds
        return look_for_signals() if unwatched > STINT else 0
    cdef Py_ssize_t length = team * (1 + <Py_ssize_t>(count * (STINT / nanoseconds)))
    cdef Stint stint = Stint(task, context, 0)
    while stint.first < count:
        parallel_for(run_in_stint, &stint, min(length, count - stint.first), team)
        stint.first += length
        look_for_signals()
    return 0


def set_num_threads(n):
    """Set how many threads large calls use, from every Python thread of the process.

    It overrides ``OMP_NUM_THREADS`` and threadpoolctl. Other libraries are not affected, and
    results do not depend on it.

    Parameters
    ----------
    n : int or None
        From 1 to 256. None goes back to the default, which is OpenMP's count.
    """
    global requested, rest_until
    if n is not None:
        if isinstance(n, bool) or not hasattr(n, "__index__"):
            raise TypeError(f"n must be an integer or None, got {n!r}")
        if not 1 <= operator.index(n) <= MAX_THREADS:
            raise ValueError(f"n must be from 1 to {MAX_THREADS} threads, got {n}")
    requested, rest_until = n or 0, 0


def get_num_threads():
    """Return how many threads large calls use.

    Returns
    -------
    int
        The value given to `set_num_threads`, or else OpenMP's count for the calling thread.
        It is 1 without OpenMP, and in a forked child.
    """
    return thread_limit()


def _before_fork():
    # A child inherits libgomp's record of the workers but not the workers themselves, so any
    # library that shares it, such as PyTorch or Numba, would wait for them for ever. So
    # would dismissing them, in a process that is itself such a child.
    if not forked:
        fs_dismiss_workers()


def _after_fork():
    # Children usually come one to a core, and a loop may have been under way in another thread.
    global forked
    forked = True


_platform.around_fork(_before_fork, _after_fork)
