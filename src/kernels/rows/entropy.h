// Entropy, in the notation of loss.h. A negative probability gives NaN.

// H = log S + sum exp(-d_j) d_j / S.
STEP(entropy) {
    vec half = half_distance(c, r, mode), e = c->kept;
    split_terms(c->term, c->x, r->stat[TOP], e);
    c->term[2] = times(e, half);
}
SWEEP(entropy, EXP | PREFETCH | LONG_STEP, SUM_0, 3)
static void probs_entropy_sweep(const fs_tile *t) {
    sweep(t, entropy, PREFETCH | LONG_STEP | SIDE_BY_SIDE, SUM_0, 3);
}

static void entropy_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        vec rest = others(t, SUM_0, i);
        set(t, FS_RESULT, i,
            (v_log1p(rest) + 2 * get(t, SUM_2, i) / (1 + rest)) * (real)t->options->scale);
    }
}

#define ENTROPY_OP {{TOP_STAGE, {entropy_sweep, entropy_finish, SUM_0, 3}}, 2, .cost = 2}
#define ENTROPY_OF_PROBS_OP                                                                        \
    {{TOP_STAGE, {probs_entropy_sweep, entropy_finish, SUM_0, 3}}, 2, .cost = 4}
