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

// A threshold that at least `count` of the maxima exceed, and not many more. NaN if none is found.
static double threshold_for(ptrdiff_t count, ptrdiff_t width, void *maxima) {
    enum { BISECTIONS = 10 }; // They leave a thousandth of the maxima's range in doubt.
    const fs_range range = extremes(1, width, (fs_lines){maxima, width});
    real low = range.low, high = range.high, found = NOT_A_NUMBER;
    for (int round = 0; round < BISECTIONS; round++) {
        const real middle = low / 2 + high / 2;
        vec above = splat(0);
        for (ptrdiff_t j = 0; j < width; j += LANES)
            above += v_keep(v_lt(splat(middle), v_load((real *)maxima + j, LANES)), splat(1));
        if (v_sum(above) >= count)
            low = found = middle;
        else
            high = middle;
    }
    return found;
}
