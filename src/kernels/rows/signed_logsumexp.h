// log |sum y exp(x)| and its sign. An entry whose weight y is 0 is absent, as is one masked to
// -inf.

STEP(weighted_top) {
    c->term[0] = v_select(v_ne(c->y, splat(0)), c->x, splat(-INF));
    c->term[1] = v_keep(v_ne(c->x, splat(-INF)), v_abs(c->y));
}
SWEEP(weighted_top, READ_Y | MAXIMUM, TOP, 2)

// Weights near either end of the range are summed in another unit, so that the sum neither
// overflows nor is flushed to zero.
static void choose_weight_unit(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        vec largest = get(t, OTHER_TOP, i);
        vec small = v_select(v_lt(largest, splat(0x1p-512)), splat(0x1p512), splat(1));
        set(t, FACTOR, i, v_select(v_lt(splat(0x1p960), largest), splat(0x1p-64), small));
    }
}

STEP(weighted_sum) {
    mask present = v_ne(c->y, splat(0)) & v_ne(c->x, splat(-INF));
    vec weight = c->y * r->stat[FACTOR];
    c->term[0] = v_keep(present & v_ne(c->x, r->stat[TOP]), weight * c->kept);
    c->term[1] = v_keep(present & v_eq(c->x, r->stat[TOP]), weight);
}
SWEEP(weighted_sum, EXP | READ_Y | PREFETCH | LONG_STEP, SUM_0, 2)

static void signed_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        vec rest = get(t, SUM_0, i), tied = get(t, SUM_1, i), one = get(t, FACTOR, i);
        vec sum = tied + rest;
        vec sign =
            v_select(v_lt(splat(0), sum), splat(1), v_select(v_lt(sum, splat(0)), splat(-1), sum));
        mask confident = v_eq(tied * sign, one) & v_lt(v_abs(rest), one / 2);
        vec log_sum = v_select(confident, v_log1p(rest * sign / one), v_log_ratio(v_abs(sum), one));
        set(t, FS_RESULT, i, above_top(t, i, log_sum));
        set(t, FS_EXTRA, i, sign);
    }
}

#define SIGNED_LOGSUMEXP_OP                                                                        \
    {{{weighted_top_sweep, choose_weight_unit, TOP, 2, true},                                      \
      {weighted_sum_sweep, signed_finish, SUM_0, 2}},                                              \
     2,                                                                                            \
     .cost = 3}
