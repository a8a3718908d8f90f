// softmax, log_softmax and logsumexp. Each finds the row's maximum, which keeps exp from
// overflowing. The maximum may drop a NaN, but exp passes it on to the sum, and so to the whole
// row.

STEP(top) { c->term[0] = c->x; }
SWEEP(top, MAXIMUM | SIDE_BY_SIDE, TOP, 1)
#define TOP_STAGE {top_sweep, NULL, TOP, 1, true}
#define SHIFT_STAGE {top_sweep, choose_shifts, TOP, 1, true}
enum {
    SUMMING = EXP | SHIFTED | SIDE_BY_SIDE | PREFETCH,
    ALL_STAGES = EXP | SHIFTED | SIDE_BY_SIDE | OVERLAPPED | READ_Y
};

// softmax: max; exp and sum; scale. Rows are also multiplied by their weights, if they have any.

STEP(exponentiate) { c->term[0] = c->kept; }
SWEEP(exponentiate, SUMMING | WRITE_KEPT, SUM_1, 1)

static void softmax_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        set(t, FS_RESULT, i, get(t, SUM_1, i));
        vec factor = reciprocal(t, get(t, SUM_1, i));
        set(t, FACTOR, i, t->weights.data ? factor * get(t, WEIGHT, i) : factor);
    }
}

STEP(normalise) { c->out = c->earlier * r->stat[FACTOR]; }
SWEEP(normalise, READ_KEPT | WRITE_OUT | SIDE_BY_SIDE, 0, 0)

STEP(softmax) {
    c->term[1] = c->y;
    exponentiate(c, r, mode);
    normalise(c, r, mode);
}
SWEEP(softmax, ALL_STAGES | READ_KEPT | WRITE_KEPT | WRITE_OUT, SUM_1, 2)

#define SOFTMAX_OP                                                                                 \
    {{SHIFT_STAGE, {exponentiate_sweep, softmax_finish, SUM_1, 1}, {normalise_sweep}},             \
     3,                                                                                            \
     .keeps = true,                                                                                \
     .cost = 2,                                                                                    \
     .overlapped = softmax_sweep}

// A logarithm of the sum needs more care. In a confident row the maximum's own 1 would swallow the
// other terms, so they are also summed without it.

INLINE void split_terms(vec *term, vec x, vec top, vec e) {
    term[0] = v_keep(v_ne(x, top), e);
    term[1] = e;
}

// The sum less one, from the two slots that `split_terms` fills. Below 1.5, there are no ties.
INLINE vec others(const fs_tile *t, int slot, ptrdiff_t i) {
    vec sum = get(t, slot + 1, i);
    return v_select(v_lt(splat(1.5), sum), sum - 1, get(t, slot, i));
}

// NaN where the maximum is infinite, since such a row has no distribution, and otherwise 0.
INLINE vec poison(const fs_tile *t, int slot, ptrdiff_t i) {
    return get(t, slot, i) - get(t, slot, i);
}

STEP(split_sum) { split_terms(c->term, c->x, r->stat[TOP], c->kept); }
SWEEP(split_sum, SUMMING, SUM_0, 2)

STEP(logsumexp) {
    c->term[2] = c->y;
    split_sum(c, r, mode);
}
SWEEP(logsumexp, ALL_STAGES, SUM_0, 3)

static void logsumexp_finish(const fs_tile *restrict t) {
    unshift(t, SUM_0);
    FOR_ROWS (i, t)
        set(t, FS_RESULT, i, above_top(t, i, v_log1p(others(t, SUM_0, i))));
}

#define LOGSUMEXP_OP                                                                               \
    {{SHIFT_STAGE, {split_sum_sweep, logsumexp_finish, SUM_0, 2}},                                 \
     2,                                                                                            \
     .cost = 2,                                                                                    \
     .overlapped = logsumexp_sweep}

// softmax, with the logsumexp as its extra result. Beside a maximum that is not small, the plain
// sum has digits enough for that.

INLINE mask needs_split(const fs_tile *t, ptrdiff_t i) {
    vec size = v_abs(get(t, TOP, i)) * (real)t->options->rate;
    return v_lt(size, splat(0.25)) | v_not_lt(size, splat(INF));
}

INLINE bool any_needs_split(const fs_tile *t) {
    unsigned any = 0;
    FOR_ROWS (i, t)
        any |= v_lanes(needs_split(t, i) & real_rows(t, i));
    return any;
}

static void kept_split_sum_sweep(const fs_tile *t) {
    sweep(t, split_sum, SUMMING | WRITE_KEPT, SUM_0, 2);
}

static void kept_sums_sweep(const fs_tile *t) {
    if (any_needs_split(t))
        kept_split_sum_sweep(t);
    else
        exponentiate_sweep(t);
}

static void both_finish(const fs_tile *restrict t) {
    softmax_finish(t);
    unshift(t, SUM_0);
    FOR_ROWS (i, t) {
        vec rest = v_select(needs_split(t, i), others(t, SUM_0, i), get(t, SUM_1, i) - 1);
        set(t, FS_EXTRA, i, above_top(t, i, v_log1p(rest)));
    }
}

STEP(both) {
    logsumexp(c, r, mode);
    normalise(c, r, mode);
}

static void both_sweep(const fs_tile *t) {
    if (any_needs_split(t))
        sweep(t, both, ALL_STAGES | READ_KEPT | WRITE_KEPT | WRITE_OUT, SUM_0, 3);
    else
        softmax_sweep(t);
}

#define SOFTMAX_AND_LOGSUMEXP_OP                                                                   \
    {{SHIFT_STAGE, {kept_sums_sweep, both_finish, SUM_0, 2}, {normalise_sweep}},                   \
     3,                                                                                            \
     .keeps = true,                                                                                \
     .cost = 2,                                                                                    \
     .overlapped = both_sweep}

// log_softmax: x - max, less the logarithm of the sum. Its extra result is the logsumexp.

enum { HALF_TOP = OFFSET };

static void log_softmax_finish(const fs_tile *restrict t) {
    unshift(t, SUM_0);
    FOR_ROWS (i, t) {
        vec log_sum = v_log1p(others(t, SUM_0, i));
        set(t, HALF_TOP, i, get(t, TOP, i) / 2);
        set(t, FS_RESULT, i, log_sum + poison(t, TOP, i));
        set(t, FS_EXTRA, i, above_top(t, i, log_sum));
    }
}

// Half of max - x. Unlike the whole, it cannot overflow before a factor brings it back into range.
INLINE vec half_below(vec half_top, vec x) { return v_fma(x, splat(-0.5), half_top); }
INLINE vec half_below_top(const cell *c, const row *r) {
    return half_below(r->stat[TOP] / 2, c->x);
}

STEP(subtract) {
    vec half = half_below(r->stat[HALF_TOP], mode & OVERLAPPED ? c->earlier : c->x);
    c->out = v_fma(half, -2 * r->rate, -r->stat[FS_RESULT]);
}
SWEEP(subtract, WRITE_OUT, 0, 0)

STEP(log_softmax) {
    logsumexp(c, r, mode);
    subtract(c, r, mode);
}
SWEEP(log_softmax, ALL_STAGES | READ_KEPT | WRITE_OUT, SUM_0, 3)

#define LOG_SUM_STAGES SHIFT_STAGE, {split_sum_sweep, log_softmax_finish, SUM_0, 2}
#define LOG_SOFTMAX_OP                                                                             \
    {{LOG_SUM_STAGES, {subtract_sweep}}, 3, .cost = 2, .overlapped = log_softmax_sweep}
// Only the logarithm of the sum, which is minus the largest log-probability.
#define LOG_SUM_OP {{LOG_SUM_STAGES}, 2, .cost = 2, .overlapped = logsumexp_sweep}
