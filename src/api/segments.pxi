# Softmax within groups: segments of axis 0, of any lengths.

cdef cnp.ndarray checked_offsets(object offsets, Py_ssize_t length):
    """Contiguous int64 offsets that are safe to follow."""
    cdef cnp.ndarray given = as_array(offsets, "offsets")
    if given.size and not cnp.PyArray_ISINTEGER(given):
        raise TypeError(f"offsets has dtype {given.dtype}; expected integers")
    if given.ndim != 1 or given.size == 0:
        raise ValueError(
            f"offsets has shape {np.shape(given)}; expected one entry more than there are segments"
        )
    cdef cnp.ndarray array = np.ascontiguousarray(given, np.int64)
    cdef const int64_t *at = <int64_t *>array.data
    cdef Py_ssize_t count = array.shape[0] - 1
    cdef int64_t signs = 0
    if at[0] != 0 or at[count] != length:
        raise ValueError(
            f"offsets go from {given[0]} to {given[count]}; expected from 0 to len(x), {length}"
        )
    for i in range(count):
        signs |= at[i] | <int64_t>(<uint64_t>at[i + 1] - <uint64_t>at[i])
    if signs < 0:
        fall = int(np.argmax(given[1:] < given[:count]))
        raise ValueError(f"offsets must not fall, but go from {given[fall]} to {given[fall + 1]}")
    return array


cdef cnp.ndarray as_matrix(cnp.ndarray array):
    """Axis 0, and all the others as one. It is a view wherever that is possible."""
    cdef Py_ssize_t width = 1
    for i in range(1, array.ndim):
        width *= array.shape[i]
    return array if array.ndim < 3 else array.reshape(array.shape[0], width)


cdef object by_segment(int op, x, offsets, out, double fill):
    cdef cnp.ndarray array = filled_floats(x, "x", -INFINITY)
    if array.ndim == 0:
        raise ValueError("x must have an axis to cut into segments, got a scalar")
    cdef cnp.ndarray starts = checked_offsets(offsets, array.shape[0]), like = array
    cdef bint reduces = op == FS_LOGSUMEXP
    if reduces:
        like = np.empty((starts.shape[0] - 1, *np.shape(array)[1:]), array.dtype)
    cdef cnp.ndarray written = like
    if out is not None or not reduces:
        written = destination(out, like, array.descr, (array, starts), not reduces)
    if written.ndim > 2 and not cnp.PyArray_IS_C_CONTIGUOUS(written):
        written = np.empty_like(written, order="C")
    cdef cnp.ndarray source = as_matrix(array), target = as_matrix(written)
    cdef Ragged job = Ragged(
        kernels_for(type_of(array)), op, view_of(source), view_of(target),
        source.shape[1] if source.ndim > 1 else 1, starts.shape[0] - 1, <int64_t *>starts.data,
    )
    run_ragged(&job)
    if not reduces and mask_of(x) is not None:
        written[mask_of(x)] = fill
    return deliver(written, out)


def segment_softmax(x, offsets, *, out=None):
    """Return `softmax` along axis 0, within each segment ``x[offsets[i]:offsets[i + 1]]``.

    Parameters
    ----------
    x : array_like
        Logits, of any dimension. Each position on the later axes has a softmax of its own.
    offsets : array_like of int
        They rise from 0 to ``len(x)``, as a CSR matrix's ``indptr`` does. A segment may be empty.
    out : ndarray, optional
        Receives the result, and has its shape and type. It may be `x`.

    Returns
    -------
    ndarray
        Probabilities, shaped like `x`.

    Examples
    --------
    >>> segment_softmax([3.0, 1.0, 1.0], [0, 1, 3])
    array([1. , 0.5, 0.5])
    """
    return by_segment(FS_SOFTMAX, x, offsets, out, 0)


def segment_log_softmax(x, offsets, *, out=None):
    """Return the logarithm of `segment_softmax`, accurate also where that is close to 0 or 1.

    Parameters
    ----------
    x, offsets, out
        As in `segment_softmax`.

    Returns
    -------
    ndarray
        Log-probabilities, shaped like `x`.

    Examples
    --------
    >>> segment_log_softmax([1.0, 1.0, 0.0, -50.0], [0, 2, 4]).round(4)
    array([ -0.6931,  -0.6931,  -0.    , -50.    ])
    """
    return by_segment(FS_LOG_SOFTMAX, x, offsets, out, -INFINITY)


def segment_logsumexp(x, offsets, *, out=None):
    """Return `logsumexp` along axis 0, of each segment ``x[offsets[i]:offsets[i + 1]]``.

    Parameters
    ----------
    x, offsets
        As in `segment_softmax`.
    out : ndarray, optional
        Receives the result, and has its shape and type.

    Returns
    -------
    ndarray
        Axis 0 has an entry for each segment, which is ``-inf`` if the segment is empty.

    Examples
    --------
    >>> segment_logsumexp([3.0, 0.0, 0.0], [0, 1, 1, 3]).round(4)
    array([3.    ,   -inf, 0.6931])
    """
    return by_segment(FS_LOGSUMEXP, x, offsets, out, 0)
