# The likeliest classes of each row.

cdef Py_ssize_t checked_count(object k, Py_ssize_t classes) except -1:
    if isinstance(k, bool) or not hasattr(k, "__index__"):
        raise TypeError(f"k must be an int, got {k!r}")
    if not 0 <= operator.index(k) <= classes:
        raise ValueError(f"k must be from 0 to the length of a row, {classes}, got {k}")
    return k


def log_softmax_top_k(x, k, axis=-1, *, where=None, temperature=1.0):
    """Return the `k` largest entries of `log_softmax` in each row, without computing the others.

    Parameters
    ----------
    x, where, temperature
        As in `softmax`.
    k : int
        From 0 to the length of a row.
    axis : int

    Returns
    -------
    log_probs : ndarray
        Normalised over the whole row, and largest first. `axis` has length `k`. If a row has too
        few entries, absent ones follow, with ``-inf``.
    indices : ndarray of int64
        Their places along `axis`. Among equals, the lower comes first. The entries of a row that
        has no distribution are NaN, and count as equal.

    Examples
    --------
    >>> log_probs, indices = log_softmax_top_k(np.log([0.1, 0.6, 0.3]), 2)
    >>> np.exp(log_probs), indices
    (array([0.6, 0.3]), array([1, 2]))
    """
    cdef Call call
    cdef cnp.ndarray array = as_floats(x, "x")
    cdef double checked = as_temperature(temperature, "temperature")
    if array.ndim == 0:
        raise ValueError("x must have a class axis, got a scalar")
    cdef uint64_t class_axis = parse_axis(axis, array.ndim)
    cdef int place = operator.index(axis) % <object>array.ndim
    cdef Py_ssize_t classes = array.shape[place], count = checked_count(k, classes)
    start_call(&call, FS_LOG_SUM, computing_type(array.descr, checked), array, class_axis)
    present = presence(x, where)
    _kept_alive = attach_logits(&call, array, present, None, checked)
    cdef cnp.ndarray log_sums = new_results(&call, np.dtype(np.float64), False)
    attach(&call, RESULT, log_sums, "sums")
    cdef Call selection = call
    run(&call)
    shape = (<object>array).shape
    shape = (*shape[:place], count, *shape[place + 1:])
    log_probs, indices = np.empty(shape, array.descr), np.empty(shape, np.int64)
    selection.axes[place].size = count
    attach(&selection, OUT, log_probs, "log_probs")
    attach(&selection, Y, indices, "indices")
    selection.axes[place].size = classes
    collect_axes(&selection)
    select_largest(&selection.batch, count)
    return log_probs, indices
