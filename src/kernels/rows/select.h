// Scans that help to find the largest entries of a row, which has no NaN.

// The place of the first of n entries that exceeds the threshold, or else n.
static ptrdiff_t first_above(ptrdiff_t n, const void *entries, double threshold) {
    const real *x = entries;
    const vec bar = splat(threshold);
    ptrdiff_t j = 0;
    for (; j + IN_FLIGHT * LANES <= n; j += IN_FLIGHT * LANES) {
        uint64_t above = 0;
        UNROLLED (u, IN_FLIGHT)
            above |= (uint64_t)v_lanes(v_lt(bar, v_load(x + j + u * LANES, LANES))) << u * LANES;
        if (above)
            return j + __builtin_ctzll(above);
    }
    while (j < n && !(x[j] > bar[0]))
        j++;
    return j;
}

// Deals the entries to `width` groups, a multiple of LANES, and raises each group's maximum.
static void raise_maxima(ptrdiff_t n, const void *entries, ptrdiff_t width, void *maxima) {
    const real *x = entries;
    real *tops = maxima;
    for (; n > 0; n -= width, x += width) {
        const ptrdiff_t length = MIN(width, n);
        ptrdiff_t j = 0;
        for (; j + LANES <= length; j += LANES)
            v_store(tops + j, v_max(v_load(tops + j, LANES), v_load(x + j, LANES)), LANES);
        for (; j < length; j++)
            tops[j] = MAX(tops[j], x[j]);
    }
}

// How many of the maxima lie strictly between the bounds, and their mean.
INLINE real count_between(const real *maxima, ptrdiff_t width, real low, real high, real *mean) {
    vec count = splat(0), sum = splat(0);
    for (ptrdiff_t j = 0; j < width; j += LANES) {
        const vec x = v_load(maxima + j, LANES);
        const mask inside = v_lt(splat(low), x) & v_lt(x, splat(high));
        count += v_keep(inside, splat(1));
        sum += v_keep(inside, x * (1 / (real)width)); // so that it cannot overflow
    }
    *mean = v_sum(sum) * (width / v_sum(count));
    return v_sum(count);
}

// A threshold that at least `count` of the maxima exceed, and not many more. NaN if none is found.
// Each round tries the mean of those in doubt, so that an outlier costs only one round.
static double threshold_for(ptrdiff_t count, ptrdiff_t width, void *maxima) {
    enum { MOST_ROUNDS = 16, SPARE_SHARE = 8 }; // An eighth too many is near enough.
    real low = -INF, high = INF, found = NOT_A_NUMBER, middle, unused;
    for (int round = 0; round < MOST_ROUNDS; round++) {
        if (!count_between(maxima, width, low, high, &middle))
            break;
        const real above = count_between(maxima, width, middle, INF, &unused);
        if (above < count)
            high = middle;
        else
            low = found = middle;
        if (count <= above && above <= count + count / SPARE_SHARE)
            break;
    }
    return found;
}
