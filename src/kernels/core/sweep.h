// The one loop of the row kernels. It takes a step over a tile in either layout, and deals with
// tails, unrolling and reductions.

// How many vectors a sweep takes at once: as many as leave registers for the arithmetic, and are
// worth compiling.
INLINE int in_flight(const walk *w, bool one_row) {
    const bool of_short_rows = !one_row && !w->across;
    if (of_short_rows && !(w->mode & SIDE_BY_SIDE))
        return 1;
    if (of_short_rows && w->count == 0) // With nothing to sum, a pair hides the loop's own cost.
        return IN_FLIGHT / 2;
    if (sums_in_order(w)) // Its exp holds a table, and three numbers for each row, in registers.
        return REGISTERS < 32 ? 1 : one_row ? IN_FLIGHT : IN_FLIGHT / 2;
    if (w->count > REGISTERS / 4) // The totals of two vectors would fill over half the registers.
        return 1;
    return w->mode & LONG_STEP || w->count * IN_FLIGHT > REGISTERS / 2 ? IN_FLIGHT / 2 : IN_FLIGHT;
}

// To keep its digits, a row is summed in chunks of CHUNK vectors for each accumulator, and then the
// chunks' sums are added. Rows up to SHORT_ROW can run side by side.
enum { CHUNK = 32, SHORT_ROW = 12 * LANES };

// Places j to `end` of n rows, a vector of each at a time.
INLINE void finish_lines(const walk *w, flight *f, ptrdiff_t i, ptrdiff_t j, ptrdiff_t end, int n,
                         bool one_row) {
    for (; j + LANES <= end; j += LANES)
        visit(w, f, i, j, LANES, n, one_row);
    if (j < end)
        visit(w, f, i, j, end - j, n, one_row);
}

// Leaves the row's totals at its place in `totals`. A short row is summed in order, just as it
// would be beside others.
INLINE void sweep_row(const walk *w, ptrdiff_t i, vec totals[][LANES], int place) {
    const int n = in_flight(w, true), sums = sums_in_order(w) ? 1 : n;
    ptrdiff_t j = 0, length = w->tile.classes;
    flight f;
    take_off(w, &f, i, 1);
    // Where nothing is summed, aligning the stores changes no result.
    if (w->count == 0 && n > 1 && !w->write_halves && length >= CHUNK * LANES) {
        j = -(uintptr_t)line_of(w->tile.out, i) % VECTOR_BYTES / SIZE;
        visit(w, &f, i, 0, j, 1, true);
    }
    for (bool is_first = true; is_first || j < length; is_first = false) {
        const ptrdiff_t end = w->count ? MIN(length, j + CHUNK * sums * LANES) : length;
        UNROLLED (k, w->count)
            f.total[0][k] = neutral(w, k);
        if (n > 1 && length > SHORT_ROW) {
            UNROLLED (u, sums - 1)
                UNROLLED (k, w->count)
                    f.total[u + 1][k] = neutral(w, k);
            for (; j + n * LANES <= end; j += n * LANES)
                visit(w, &f, i, j, LANES, n, true);
            UNROLLED (u, sums - 1)
                UNROLLED (k, w->count)
                    f.total[0][k] = combine(f.total[0][k], f.total[u + 1][k], is_maximum(w, k));
        }
        finish_lines(w, &f, i, j, end, 1, true);
        UNROLLED (k, w->count)
            totals[k][place] = is_first
                                   ? f.total[0][k]
                                   : combine(totals[k][place], f.total[0][k], is_maximum(w, k));
        j = end;
    }
}

// Lines are rows. The totals of LANES rows are reduced together.
INLINE void sweep_along(const walk *w) {
    const fs_tile *t = &w->tile;
    const int most = MIN(in_flight(w, false), LANES);
    FOR_ROWS (first, t) {
        int i = 0, n = MIN(LANES, t->rows - first);
        vec totals[FS_MAX_TERMS][LANES];
        UNROLLED (k, w->count)
            totals[k][0] = neutral(w, k);
        for (; most > 1 && t->classes <= SHORT_ROW && i + most <= n; i += most) {
            flight f;
            take_off(w, &f, first + i, most);
            finish_lines(w, &f, first + i, 0, t->classes, most, false);
            UNROLLED (u, most)
                UNROLLED (k, w->count)
                    totals[k][i + u] = f.total[u][k];
        }
        for (; i < n; i++)
            sweep_row(w, first + i, totals, i);
        UNROLLED (k, w->count)
            set(t, w->slot + k, first,
                is_maximum(w, k) ? fold_maxima(totals[k], n) : fold_sums(totals[k], n));
    }
}

INLINE void sweep_columns(const walk *w, ptrdiff_t first, ptrdiff_t end, ptrdiff_t j,
                          ptrdiff_t lanes, int n) {
    const fs_tile *t = &w->tile;
    flight f;
    take_off(w, &f, j, n);
    for (ptrdiff_t i = first; i < end; i++)
        visit(w, &f, i, j, lanes, n, false);
    UNROLLED (u, n)
        UNROLLED (k, w->count) {
            vec total = f.total[u][k];
            if (first)
                total = combine(get(t, w->slot + k, j + u * LANES), total, is_maximum(w, k));
            set(t, w->slot + k, j + u * LANES, total);
        }
}

// Memory is read fastest along a few long lines at a time. Many would also crowd the cache's sets.
enum { LONG_LINE = 1024, FEW_LINES = 4 };

// Lines are classes, and each lane holds a row: nothing is reduced across lanes.
INLINE void sweep_across(const walk *w) {
    const int most = in_flight(w, false);
    const bool from_memory = w->tile.rows * SIZE >= LONG_LINE && w->tile.classes > CHUNK;
    const ptrdiff_t lines = from_memory ? FEW_LINES : CHUNK;
    for (ptrdiff_t first = 0; first < w->tile.classes; first += lines) {
        ptrdiff_t j = 0, rows = w->tile.rows, end = MIN(w->tile.classes, first + lines);
        for (; j + most * LANES <= rows; j += most * LANES)
            sweep_columns(w, first, end, j, LANES, most);
        for (; j < rows; j += LANES)
            sweep_columns(w, first, end, j, MIN(LANES, rows - j), 1);
    }
}

// Applies `step` to every element, and leaves each row's `count` totals in the slots from `slot`.
INLINE void sweep(const fs_tile *t, step_function *step, int mode, int slot, int count) {
    const vec rate = splat(t->options->rate), limit = splat(t->options->limit);
    const vec share = splat(t->options->smoothing / t->options->classes);
    const exp_rate exp_rate = make_exp_rate(t->options->rate);
    if (t->across && !(mode & (OVERLAPPED | FLOAT16 | BFLOAT16)))
        sweep_across(&(walk){step, mode, slot, count, true, *t, rate, limit, share, exp_rate});
    else
        sweep_along(&(walk){step, mode, slot, count, false, *t, rate, limit, share, exp_rate,
                            mode & FLOAT16    ? read_float16
                            : mode & BFLOAT16 ? read_bfloat16
                                              : NULL,
                            mode & FLOAT16    ? write_float16
                            : mode & BFLOAT16 ? write_bfloat16
                                              : NULL});
}

// Defines `name`_sweep from the step function `name`.
#define SWEEP(name, mode, slot, count)                                                             \
    static void name##_sweep(const fs_tile *t) { sweep(t, name, mode, slot, count); }
// The same, for an operation that `takes_halves`.
#define SWEEP_OF_HALVES(name, mode, slot, count)                                                   \
    static void name##_sweep(const fs_tile *t) {                                                   \
        if (FS_BITS == 64 || t->type == REAL_TYPE)                                                 \
            sweep(t, name, mode, slot, count);                                                     \
        else if (t->type == FS_F16)                                                                \
            sweep(t, name, mode | FLOAT16, slot, count);                                           \
        else                                                                                       \
            sweep(t, name, mode | BFLOAT16, slot, count);                                          \
    }
