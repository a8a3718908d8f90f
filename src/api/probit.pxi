# probit and log_probit.

cdef object probit_rows(int op, x, axis, sigma):
    cdef double scale = as_temperature(sigma, "sigma")
    if axis is not None and not isinstance(axis, tuple):
        return transform(op, x, axis, None, None, scale, None, False)
    # These kernels need a whole row on one axis.
    cdef cnp.ndarray array = as_floats(x, "x")
    cdef uint64_t bits = parse_axes(axis, array.ndim)
    axes = [i for i in range(array.ndim) if bits >> i & 1]
    last = range(array.ndim - len(axes), array.ndim)
    masked = array if mask_of(x) is None else np.ma.array(array, mask=x.mask)
    moved = np.moveaxis(masked, axes, last)
    shape = moved.shape[:last.start] + (np.prod(moved.shape[last.start:], dtype=int),)
    rows = transform(op, moved.reshape(shape), -1, None, None, scale, None, False)
    return np.moveaxis(rows.reshape(moved.shape), last, axes)


def probit(x, axis=-1, *, sigma=1.0):
    """Return the probability that each entry is the largest, after independent Gaussian noise.

    Parameters
    ----------
    x, axis
        As in `softmax`.
    sigma : float
        The standard deviation of the noise.

    Returns
    -------
    ndarray
        Probabilities, computed in float64 and rounded to the type of `x`.

    Examples
    --------
    >>> probit([1.0, 0.0, -1.0]).round(4)
    array([0.7288, 0.2241, 0.0472])
    """
    return probit_rows(FS_PROBIT, x, axis, sigma)


def log_probit(x, axis=-1, *, sigma=1.0):
    """Return the logarithm of `probit`, accurate far into the tails.

    Parameters
    ----------
    x, axis, sigma
        As in `probit`.

    Returns
    -------
    ndarray

    Examples
    --------
    >>> log_probit([10.0, 0.0, -10.0])[1:].round(4)
    array([ -27.894 , -104.2345])
    """
    return probit_rows(FS_LOG_PROBIT, x, axis, sigma)
