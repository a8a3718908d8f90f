# logsumexp.

def logsumexp(
    x, axis=-1, *, out=None, where=None, b=None, keepdims=False, return_sign=False,
    temperature=1.0, bias=None,
):
    """Return ``log(sum(b * exp(x / temperature + bias)))`` over `axis`, without overflow.

    Parameters
    ----------
    x, axis, where, temperature, bias
        As in `softmax`.
    out : ndarray, optional
        Receives the result, and has its shape and type.
    b : array_like, optional
        Weights of either sign, broadcast against `x`. An entry whose weight is 0 is absent.
    keepdims : bool
        Keep the reduced axes, with length 1.
    return_sign : bool
        Return the logarithm of the sum's magnitude, and its sign. Otherwise a negative sum
        gives NaN.

    Returns
    -------
    result : ndarray or scalar
        ``-inf`` for a row with no entries.
    sign : ndarray or scalar
        Only with `return_sign`: 1, -1, 0 or NaN.

    Examples
    --------
    >>> float(logsumexp([1000.0, 1000.0, 999.0], b=[1.0, -1.0, 1.0]))
    999.0
    """
    cdef Call call
    cdef cnp.ndarray array = as_floats(x, "x"), weights = None, addend = None, signs = None
    cdef cnp.dtype dtype = array.descr
    cdef double checked = as_temperature(temperature, "temperature")
    present = presence(x, where)
    if bias is not None:
        addend, present = as_floats(bias, "bias"), presence(bias, present)
        dtype = promoted(dtype, bias, addend)
    if b is not None:
        weights = filled_floats(b, "b", 0)
        dtype, array = promoted(dtype, b, weights), widened(array, "x", weights, "b")
        if checked < LOWEST_TEMPERATURE:  # An entry without weight must not be the maximum.
            present = presence(np.ma.array(weights, mask=weights == 0), present)
    # Weights can undo what float32's exp flushes.
    start_call(
        &call, FS_LOGSUMEXP if b is None else FS_SIGNED_LOGSUMEXP,
        computing_type(dtype, checked) if b is None else FS_F64, array,
        parse_axes(axis, array.ndim),
    )
    rescaled = attach_logits(&call, array, present, addend, checked)
    cdef cnp.ndarray results = new_results(&call, dtype, keepdims)
    if out is not None:
        results = destination(out, results, dtype, (array, present, weights, addend), 0)
    if b is not None:
        signs = new_results(&call, dtype, keepdims)
        attach(&call, Y, weights, "b")
        attach(&call, EXTRA, signs, "sign")
    attach(&call, RESULT, results, "out")
    run(&call)
    if cnp.PyArray_SIZE(array) == 0:
        results.fill(-INFINITY)
        signs = None
    restore_tops(results, rescaled, checked)
    if signs is not None and not return_sign:
        np.putmask(results, signs < 0, NAN)
    elif signs is None and return_sign:
        signs = np.where(np.isnan(results), NAN, results != -INFINITY).astype(dtype)
    result = unwrapped(results) if out is None else deliver(results, out)
    return (result, unwrapped(signs)) if return_sign else result
