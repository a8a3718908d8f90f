# What the functions of logits share: masks, a temperature and a bias.

# Beyond these temperatures, differences of logits that overflow or are flushed to zero would have
# mattered. Float32 rows are then computed in float64, and float64 rows are rescaled first.
cdef double FLOAT32_COLDEST = 1e-28, FLOAT32_HOTTEST = 1e28
cdef double FLOAT64_TEMPERATURES = 2.0**960, COOLING = 2.0**-64
cdef double HEATING = 2.0**256  # This brings the smallest float64 well within those temperatures.
cdef double LOWEST_TEMPERATURE = 2.0**-900


cdef double as_temperature(object value, str name) except -1:
    cdef double temperature = as_number(value, name)
    if not 0 < temperature < INFINITY:
        raise ValueError(f"{name} must be positive and finite, got {value!r}")
    return temperature


cdef inline int computing_type(cnp.dtype dtype, double temperature) noexcept:
    cdef bint ordinary = FLOAT32_COLDEST < temperature < FLOAT32_HOTTEST
    return FS_F32 if ordinary and dtype.type_num != cnp.NPY_FLOAT64 else FS_F64


cdef inline cnp.dtype promoted(cnp.dtype dtype, object value, cnp.ndarray array):
    """As in NumPy, a Python number does not widen the result."""
    if array is None or type(value) is int or type(value) is float:
        return dtype
    return common_dtype(dtype, array.descr)


cdef object presence(object x, object where):
    """Which entries count, by `where` and by x's own mask. None if all do."""
    absent = mask_of(x)
    if where is None:
        return None if absent is None else np.asarray(~absent)
    cdef cnp.ndarray present = as_array(where, "where")
    if type_of(present) != FS_BOOL:
        raise TypeError(f"where has dtype {present.dtype}; expected bool")
    if mask_of(where) is not None:
        present = where.filled(False)
    if absent is None:
        return present
    try:
        return np.asarray(present & ~absent)
    except ValueError:
        return present  # `attach` reports its shape


cdef tuple heated(cnp.ndarray array, uint64_t axes, present, bias):
    """The logits times HEATING, less each row's maximum so that they cannot overflow, and that."""
    over = tuple([i for i in range(array.ndim) if axes >> i & 1])
    with np.errstate(all="ignore"):
        logits = array.astype(np.float64)
        counted = (True if present is None else present) & (bias is None or bias != -INFINITY)
        tops = logits.max(over, keepdims=True, initial=-INFINITY, where=counted)
        tops = np.where(np.isfinite(tops), tops, 0)
        np.subtract(logits, tops, out=logits, where=counted)
        np.multiply(logits, HEATING, out=logits, where=counted)
    return logits, tops


cdef object attach_logits(Call *call, cnp.ndarray array, present, bias, double temperature):
    """Attach ``array / temperature + bias``.

    At an extreme temperature, this returns a copy that the caller must keep alive, and what was
    subtracted from each of its rows. Otherwise it returns None.
    """
    cdef int exponent = 0
    rescaled = None
    if bias is not None:
        attach(call, BIAS, bias, "bias")
    if present is not None:
        attach(call, MASK, present, "where")
    if temperature > FLOAT64_TEMPERATURES:
        with np.errstate(under="ignore"):
            rescaled = np.asarray(array.astype(np.float64) * COOLING), 0.0
        temperature *= COOLING
    elif temperature < LOWEST_TEMPERATURE:
        rescaled, temperature = heated(array, call.class_axes, present, bias), temperature * HEATING
    attach(call, X, array if rescaled is None else rescaled[0], "x")
    call.batch.options.rate = 1 / temperature
    if bias is not None:
        # The sum is formed in a unit in which it cannot overflow. That is a power of two.
        frexp(max(1 / temperature, 1), &exponent)
        call.batch.options.rate = ldexp(2, exponent)
        temperature *= call.batch.options.rate
        call.batch.options.logit_rate = 1 / temperature
        call.batch.options.logit_rate_rest = fma(-1 / temperature, temperature, 1) / temperature
    return rescaled


cdef void restore_tops(cnp.ndarray sums, object rescaled, double temperature):
    """Add what `attach_logits` subtracted to each row's logsumexp."""
    if rescaled is not None and temperature < 1:
        with np.errstate(all="ignore"):
            sums[...] = sums + rescaled[1].reshape(np.shape(sums)) / temperature


cdef cnp.ndarray widened(cnp.ndarray a, str a_name, cnp.ndarray b, str b_name):
    """a, broadcast to the shape that it shares with b."""
    if cnp.PyArray_SAMESHAPE(a, b):
        return a
    try:
        return np.broadcast_to(a, np.broadcast(a, b).shape)
    except ValueError:
        raise ValueError(
            f"{a_name} has shape {np.shape(a)} and {b_name} has shape {np.shape(b)}, "
            "which do not broadcast together"
        ) from None


cdef inline object unwrapped(cnp.ndarray results):
    return results[()] if results.ndim == 0 else results
