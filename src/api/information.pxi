# Entropy and divergence.

cdef object information(p, q, bint divergence, axis, base, bint from_logits):
    cdef Call call
    cdef double absent = -INFINITY if from_logits else 0
    cdef cnp.ndarray x = filled_floats(p, "p", absent), y = None
    cdef cnp.dtype dtype = x.descr
    cdef int op = FS_ENTROPY if from_logits else FS_ENTROPY_OF_PROBS
    if divergence:
        y = filled_floats(q, "q", absent)
        op, dtype = FS_KL if from_logits else FS_KL_OF_PROBS, common_dtype(x.descr, y.descr)
        x = widened(x, "p", y, "q")
    start_call(&call, op, FS_F64 if divergence else type_of(x), x, parse_axes(axis, x.ndim))
    if base is not None:
        if not 0 < as_number(base, "base") < INFINITY or base == 1:
            raise ValueError(f"base must be positive, finite and not 1, got {base!r}")
        call.batch.options.scale = 1 / log(base)
    cdef cnp.ndarray results = new_results(&call, dtype, False)
    attach(&call, X, x, "p")
    if divergence:
        attach(&call, Y, y, "q")
    attach(&call, RESULT, results, "result")
    call.batch.wants_total = not from_logits
    run(&call)
    if cnp.PyArray_SIZE(x) == 0:
        results.fill(NAN)
    if isnan(call.batch.total):
        refuse_negative(x, "p")
        if divergence:
            refuse_negative(y, "q")
    return unwrapped(results)


def entropy(p, axis=-1, *, base=None, from_logits=False):
    """Return the entropy ``H(P) = -sum(p * log(p))`` of each row.

    Parameters
    ----------
    p : array_like
        Probabilities or counts, which are normalised first. None may be negative.
    axis : int, tuple of ints or None
    base : float, optional
        Of the logarithm. The default gives nats, and 2 gives bits.
    from_logits : bool
        Read `p` as logits.

    Returns
    -------
    ndarray or scalar
        NaN for a row that has no distribution, such as all zeros.

    Examples
    --------
    >>> float(entropy([5, 5, 5, 5], base=2))
    2.0
    """
    return information(p, None, False, axis, base, from_logits)


def kl_divergence(p, q, axis=-1, *, base=None, from_logits=False):
    """Return the Kullback-Leibler divergence ``sum(p * log(p / q)) = H(P, Q) - H(P)``.

    Parameters
    ----------
    p, q : array_like
        Probabilities or counts, broadcast together and normalised first. None may be negative.
    axis, base, from_logits
        As in `entropy`.

    Returns
    -------
    ndarray or scalar
        Computed in float64, and rounded to the inputs' type.

    Examples
    --------
    >>> float(kl_divergence([1, 0], [1, 1], base=2))
    1.0
    """
    return information(p, q, True, axis, base, from_logits)
