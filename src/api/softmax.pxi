# softmax and log_softmax.

cdef object transform(
    int op, x, axis, out, where, double temperature, bias, bint with_sums, double *total=NULL
):
    """`total` receives a sum over the rows that is NaN if any row has no distribution."""
    cdef Call call
    cdef cnp.ndarray array = as_floats(x, "x"), addend = None, sums = None
    cdef cnp.dtype dtype = array.descr
    cdef bint probit = op in (FS_PROBIT, FS_LOG_PROBIT)
    present = presence(x, where)
    if bias is not None:
        addend, present = as_floats(bias, "bias"), presence(bias, present)
        dtype = promoted(dtype, bias, addend)
    start_call(
        &call, FS_SOFTMAX_AND_LOGSUMEXP if with_sums and op == FS_SOFTMAX else op,
        FS_F64 if probit else computing_type(dtype, temperature), array,
        parse_axes(axis, array.ndim),
    )
    call.batch.wants_total, call.batch.interruptible = total != NULL, probit
    call.batch.fill = -INFINITY if op in (FS_LOG_SOFTMAX, FS_LOG_PROBIT) else 0
    rescaled = attach_logits(&call, array, present, addend, temperature)
    written = destination(out, array, dtype, None if out is None else (array, present, addend), 1)
    attach(&call, OUT, written, "out")
    if with_sums:
        sums = new_results(&call, dtype, False)
        attach(&call, EXTRA, sums, "logsumexp")
    run(&call)
    if total != NULL:
        total[0] = call.batch.total
    if not with_sums:
        return deliver(written, out)
    if cnp.PyArray_SIZE(array) == 0:
        sums.fill(-INFINITY)
    restore_tops(sums, rescaled, temperature)
    return deliver(written, out), unwrapped(sums)


def softmax(
    x, axis=-1, *, out=None, where=None, temperature=1.0, bias=None, return_logsumexp=False
):
    """Return ``exp(x / temperature + bias)``, normalised to sum to 1 over `axis`.

    Parameters
    ----------
    x : array_like
        Logits. Floats keep their type; ints and bools give float64.
    axis : int, tuple of ints or None
        The axes of one row. None is the whole array.
    out : ndarray, optional
        Receives the result, and has its shape and type. It may be `x`.
    where : array_like of bool, optional
        Broadcast to `x`. False entries are absent whatever they hold, and get probability 0.
    temperature : float
        Positive and finite.
    bias : array_like, optional
        Broadcast to `x`, and not divided by the temperature. The result has the wider of their
        types.
    return_logsumexp : bool
        Return each row's `logsumexp` too, from the same pass.

    Returns
    -------
    probs : ndarray
        A row with a NaN, a ``+inf`` or only ``-inf`` is NaN.
    logsumexp : ndarray or scalar
        Only with `return_logsumexp`. It is shaped like `x` without `axis`.

    Examples
    --------
    >>> softmax([0.0, 0.0, 9.0], where=[True, True, False])
    array([0.5, 0.5, 0. ])
    """
    cdef double checked = as_temperature(temperature, "temperature")
    return transform(FS_SOFTMAX, x, axis, out, where, checked, bias, return_logsumexp)


def log_softmax(
    x, axis=-1, *, out=None, where=None, temperature=1.0, bias=None, return_logsumexp=False
):
    """Return the logarithm of `softmax`, accurate also where that is close to 0 or 1.

    Parameters
    ----------
    x, axis, out, where, temperature, bias, return_logsumexp
        As in `softmax`.

    Returns
    -------
    log_probs : ndarray
        ``-inf`` for absent entries.
    logsumexp : ndarray or scalar
        Only with `return_logsumexp`.

    Examples
    --------
    >>> log_softmax([0.0, -50.0])
    array([-1.92874985e-22, -5.00000000e+01])
    """
    cdef double checked = as_temperature(temperature, "temperature")
    return transform(FS_LOG_SOFTMAX, x, axis, out, where, checked, bias, return_logsumexp)


def strict_log_softmax(x, axis):
    """Like `log_softmax`, but a row with no distribution is a ValueError."""
    cdef double total = 0
    result = transform(FS_LOG_SOFTMAX, x, axis, None, None, 1, None, False, &total)
    if isnan(total):
        raise ValueError("x has a row with NaN, +inf or only -inf")
    return result
