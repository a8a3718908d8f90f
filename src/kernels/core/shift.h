// A cheaper way to keep exp from overflowing, for sweeps along rows where there is a v_lookup.
//
// Rather than subtract the row's maximum, which rounds, it divides by a power of two near that
// maximum's exponential. The power rides in the constant with which exp rounds its argument. Each
// row's exponentials are then those of x - max, times a factor of its own. The rate is rounded to
// one float, which changes the temperature in its last digit.
#ifdef v_lookup

// Subnormal numbers would be slow. So the maximum gives about 2^TOP_POWER, and whatever lies below
// 2^LEAST_POWER counts as that: divided by the sum, it still rounds to 0.
enum { TOP_POWER = 28, LEAST_POWER = -125 };
// A row whose maximum lies beyond this power of two is anchored: it has the maximum subtracted
// after all. That is exact for every entry that matters, since each is within a factor of two of
// it.
enum { ANCHORED = 512 };

static void choose_shifts(const fs_tile *restrict t) {
    if (t->across)
        return;
    const vec rate = make_exp_rate(t->options->rate).hi, inverse = 1 / rate;
    FOR_ROWS (i, t) {
        mask near = v_lt(v_abs(get(t, TOP, i) * rate), splat(ANCHORED));
        vec top = v_keep(near, get(t, TOP, i));
        // Rounding down leaves the factor's mantissa just above 1, which `reciprocal` needs.
        vec shift = v_fma(top, rate, splat(STEP_ROUNDER)) - STEP_ROUNDER;
        shift -= v_keep(v_lt(v_product_minus(top, rate, shift), splat(0)), splat(1.0 / LANES));
        set(t, ANCHOR, i, v_select(near, splat(0), get(t, TOP, i)));
        set(t, ROW_ROUNDER, i, (STEP_ROUNDER + TOP_POWER) - shift);
        set(t, LOWEST, i, (shift + (real)(LEAST_POWER - TOP_POWER)) * inverse);
    }
}

INLINE bool any_anchored(const fs_tile *t) {
    unsigned any = 0;
    FOR_ROWS (i, t)
        any |= v_lanes(v_ne(get(t, ANCHOR, i), splat(0)) & real_rows(t, i));
    return any;
}

// Takes the factor out of two sums.
INLINE void unshift(const fs_tile *t, int slot) {
    if (t->across)
        return;
    const vec rate = make_exp_rate(t->options->rate).hi;
    FOR_ROWS (i, t) {
        vec top = v_keep(v_eq(get(t, ANCHOR, i), splat(0)), get(t, TOP, i));
        vec factor = v_exp2_shifted(top, rate, get(t, ROW_ROUNDER, i), get(t, LOWEST, i));
        UNROLLED (k, 2)
            set(t, slot + k, i, get(t, slot + k, i) / factor);
    }
}

// 1 / sum, or the next float if that is what gives a lone entry a probability of exactly 1. One of
// the two does if the sum's mantissa is below 1.5.
INLINE vec reciprocal(const fs_tile *t, vec sum) {
    const vec one = splat(1), nearest = 1 / sum, next = (vec)((words)nearest + 1);
    if (t->across)
        return nearest;
    return v_select(v_lt(sum * nearest, one) & v_eq(sum * next, one), next, nearest);
}

#else
static void choose_shifts(UNUSED const fs_tile *t) {}
INLINE bool any_anchored(UNUSED const fs_tile *t) { return false; }
INLINE void unshift(UNUSED const fs_tile *t, UNUSED int slot) {}
INLINE vec reciprocal(UNUSED const fs_tile *t, vec sum) { return 1 / sum; }
#endif
