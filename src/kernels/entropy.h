// Entropy and KL divergence, in the notation of loss.h. A negative probability gives NaN.

// H = log S + sum exp(-d_j) d_j / S.
STEP(entropy) {
    vec d = below_top(c, r, mode), e = c->kept;
    split_terms(c->term, c->x, r->stat[TOP], e);
    c->term[2] = times(e, d);
}
SWEEP(entropy, EXP | PREFETCH, SUM_0, 3)
static void probs_entropy_sweep(const fs_tile *t) { sweep(t, entropy, PREFETCH, SUM_0, 3); }

static void entropy_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        vec rest = others(t, SUM_0, i);
        set(t, FS_RESULT, i,
            (v_log1p(rest) + get(t, SUM_2, i) / (1 + rest)) * (real)t->options->scale);
    }
}

#define ENTROPY_OP {{TOP_STAGE, {entropy_sweep, entropy_finish, SUM_0, 3}}, 2, .cost = 2}
#define ENTROPY_OF_PROBS_OP                                                                        \
    {{TOP_STAGE, {probs_entropy_sweep, entropy_finish, SUM_0, 3}}, 2, .cost = 4}

#if FS_BITS == 64 // a divergence is a small difference, which float32 would lose

INLINE void set_divergence(const fs_tile *t, ptrdiff_t i, vec kl) {
    set(t, FS_RESULT, i, v_max(splat(0), kl) * t->options->scale);
}

// From logits x and y: sum exp(-dx_j) (dy_j - dx_j) / Sx + log Sy - log Sx.
STEP(both_tops) { c->term[0] = c->x, c->term[1] = c->y; }
SWEEP(both_tops, READ_Y | MAXIMUM, TOP, 2)

STEP(kl) {
    vec dx = r->stat[TOP] - c->x, ex = c->kept;
    vec dy = r->stat[OTHER_TOP] - c->y, ey = v_exp(-dy);
    split_terms(c->term, c->x, r->stat[TOP], ex);
    split_terms(c->term + 2, c->y, r->stat[OTHER_TOP], ey);
    c->term[4] = times(ex, dy - dx);
}
SWEEP(kl, EXP | READ_Y | PREFETCH, SUM_0, 5)

static void kl_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        vec x_rest = others(t, SUM_0, i), y_rest = others(t, SUM_2, i) + poison(t, OTHER_TOP, i);
        set_divergence(t, i, get(t, SUM_4, i) / (1 + x_rest) + (v_log1p(y_rest) - v_log1p(x_rest)));
    }
}

#define KL_OP                                                                                      \
    {{{both_tops_sweep, NULL, TOP, 2, true}, {kl_sweep, kl_finish, SUM_0, 5}}, 2, .cost = 4}

// From probabilities: sum p log(p / q) + q - p. Each term is positive, and an error in either
// normalisation enters only to second order.
STEP(both_sums) { c->term[0] = nonnegative(c->x), c->term[1] = nonnegative(c->y); }
SWEEP(both_sums, READ_Y, SUM_0, 2)

static void invert_sums(const fs_tile *restrict t) {
    FOR_ROWS (i, t)
        UNROLLED (k, 2)
            set(t, SUM_0 + k, i, 1 / get(t, SUM_0 + k, i) + poison(t, SUM_0 + k, i));
}

STEP(probs_kl) {
    vec p = c->x * r->stat[SUM_0], q = c->y * r->stat[SUM_1];
    // A subnormal q, which that product flushes to 0, still has a finite logarithm.
    vec log_ratio = v_log_ratio(p * 0x1p60, c->y * (r->stat[SUM_1] * 0x1p60));
    c->term[0] = times(p, log_ratio) + (q - p);
}
SWEEP(probs_kl, READ_Y | PREFETCH, SUM_2, 1)

static void probs_kl_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t)
        set_divergence(t, i, get(t, SUM_2, i));
}

#define KL_OF_PROBS_OP                                                                             \
    {{{both_sums_sweep, invert_sums, SUM_0, 2}, {probs_kl_sweep, probs_kl_finish, SUM_2, 1}},      \
     2,                                                                                            \
     .cost = 4}
#endif
