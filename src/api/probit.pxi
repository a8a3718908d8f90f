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


cdef struct Derivation:
    Py_ssize_t rows, classes, share  # of the rows, for each task
    const double *outputs
    const int64_t *labels
    double *losses
    double *gradients
    double *hessians
    char *scratch


cdef void derive(void *context, Py_ssize_t task, int worker) noexcept nogil:
    cdef Derivation *d = <Derivation *>context
    cdef Py_ssize_t q = d.classes
    for i in range(task * d.share, min((task + 1) * d.share, d.rows)):
        d.losses[i] = kernels_for(FS_F64).probit_derivatives(
            q, d.outputs + i * q, d.labels[i], d.gradients + i * q, d.hessians + i * q * q,
            d.scratch + worker * q * FS_PROBIT_SCRATCH,
        )


def probit_derivatives(const double[:, ::1] outputs, labels):
    """For each row, -log p of its label, with the exact gradient and Hessian in the outputs."""
    cdef Py_ssize_t n = outputs.shape[0], q = outputs.shape[1]
    cdef const int64_t[::1] places = np.ascontiguousarray(labels, np.int64)
    cdef cnp.ndarray losses = np.empty(n), gradients = np.empty((n, q))
    cdef cnp.ndarray hessians = np.empty((n, q, q))
    cdef double time = <double>n * q * QUADRATURE_TIME
    cdef int team = team_size(time)
    cdef Scratch scratch = borrow(team * q * FS_PROBIT_SCRATCH)
    cdef Derivation d = Derivation(
        n, q, ceil_div(n, EVEN_TASKS), &outputs[0, 0], &places[0], <double *>losses.data,
        <double *>gradients.data, <double *>hessians.data, scratch.data,
    )
    with nogil:
        interruptible_for(derive, &d, EVEN_TASKS, team, time)
    return losses, gradients, hessians
