# Gradients through softmax and log_softmax.

cdef object backward(int op, result, str name, double absent, grad, axis, out, where, temperature):
    cdef Call call
    cdef cnp.ndarray x = as_floats(result, name), y = filled_floats(grad, "grad", 0), written
    cdef double checked = as_temperature(temperature, "temperature"), rest = 1
    if not cnp.PyArray_SAMESHAPE(x, y):
        raise ValueError(f"grad has shape {np.shape(y)}; expected that of {name}, {np.shape(x)}")
    cdef cnp.dtype dtype = common_dtype(x.descr, y.descr)
    start_call(&call, op, computing_type(dtype, checked), x, parse_axes(axis, x.ndim))
    present = presence(result, where)
    if present is not None:
        attach(&call, MASK, present, "where")
    written = destination(out, x, dtype, (x, y, present), 2)
    if checked < LOWEST_TEMPERATURE:  # Its inverse might overflow.
        rest = HEATING
    call.batch.options.rate, call.batch.absent = 1 / (checked * rest), absent
    attach(&call, X, x, name)
    attach(&call, Y, y, "grad")
    attach(&call, OUT, written, "out")
    run(&call)
    if rest != 1:
        with np.errstate(over="ignore"):
            np.multiply(written, rest, out=written, dtype=np.float64, casting="unsafe")
    return deliver(written, out)


def softmax_backward(probs, grad, axis=-1, *, out=None, where=None, temperature=1.0):
    """Carry a gradient back through `softmax`: ``probs * (grad - sum(probs * grad))``.

    Parameters
    ----------
    probs : array_like
        What `softmax` returned.
    grad : array_like
        The gradient with respect to `probs`, of the same shape.
    axis : int, tuple of ints or None
    out : ndarray, optional
        Receives the result. It may be either input.
    where, temperature
        What `softmax` was given. The result is divided by the temperature.

    Returns
    -------
    ndarray
        The gradient with respect to `x`, which is 0 at absent entries whatever they hold.

    Examples
    --------
    >>> softmax_backward([0.5, 0.5], [1.0, 0.0])
    array([ 0.25, -0.25])
    """
    return backward(FS_SOFTMAX_BACKWARD, probs, "probs", 0, grad, axis, out, where, temperature)


def log_softmax_backward(log_probs, grad, axis=-1, *, out=None, where=None, temperature=1.0):
    """Carry a gradient back through `log_softmax`: ``grad - exp(log_probs) * sum(grad)``.

    Parameters
    ----------
    log_probs : array_like
        What `log_softmax` returned.
    grad, axis, out, where, temperature
        As in `softmax_backward`.

    Returns
    -------
    ndarray
        The gradient with respect to `x`.

    Examples
    --------
    >>> log_softmax_backward(log_softmax([0.0, 0.0]), [1.0, 0.0])
    array([ 0.5, -0.5])
    """
    return backward(
        FS_LOG_SOFTMAX_BACKWARD, log_probs, "log_probs", -INFINITY, grad, axis, out, where,
        temperature,
    )
