// KL divergence, in the notation of loss.h. It is a small difference, which float32 would lose.

INLINE void set_divergence(const fs_tile *t, ptrdiff_t i, vec kl) {
    set(t, FS_RESULT, i, v_max(splat(0), kl) * t->options->scale);
}

// From logits x and y: sum exp(-dx_j) (dy_j - dx_j) / Sx + log Sy - log Sx.
// The terms are divided by a bound on Sx, so that their sum overflows only if the result does.
#define HEADROOM 0x1p32

STEP(both_tops) { c->term[0] = c->x, c->term[1] = c->y; }
SWEEP(both_tops, READ_Y | MAXIMUM, TOP, 2)

STEP(kl) {
    vec half_dx = half_below_top(c, r), ex = c->kept;
    vec half_dy = r->stat[OTHER_TOP] / 2 - c->y / 2, ey = v_exp(c->y - r->stat[OTHER_TOP]);
    split_terms(c->term, c->x, r->stat[TOP], ex);
    split_terms(c->term + 2, c->y, r->stat[OTHER_TOP], ey);
    c->term[4] = times(ex, (half_dy - half_dx) / HEADROOM);
}
SWEEP(kl, EXP | READ_Y | PREFETCH, SUM_0, 5)

static void kl_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        vec x_rest = others(t, SUM_0, i), y_rest = others(t, SUM_2, i) + poison(t, OTHER_TOP, i);
        vec mean = get(t, SUM_4, i) / (1 + x_rest) * (2 * HEADROOM);
        set_divergence(t, i, mean + (v_log1p(y_rest) - v_log1p(x_rest)));
    }
}

#define KL_OP                                                                                      \
    {{{both_tops_sweep, NULL, TOP, 2, true}, {kl_sweep, kl_finish, SUM_0, 5}}, 2, .cost = 4}

// From probabilities: sum p log(p / q) + q - p. Each term is positive, and an error in either
// normalisation enters only to second order.
//
// A sum and its inverse must both be normal numbers. So each row is summed in a large and in a
// small unit, and one of the two always serves.
#define UPSCALE 0x1p128
enum { X_SCALE = SUM_0, X_INVERSE, Y_SCALE, Y_INVERSE };

STEP(both_sums) {
    vec x = nonnegative(c->x), y = nonnegative(c->y);
    c->term[0] = x * UPSCALE, c->term[1] = x / UPSCALE;
    c->term[2] = y * UPSCALE, c->term[3] = y / UPSCALE;
}
SWEEP(both_sums, READ_Y, SUM_0, 4)

static void invert_sums(const fs_tile *restrict t) {
    FOR_ROWS (i, t)
        for (int slot = X_SCALE; slot <= Y_SCALE; slot += 2) {
            mask up = v_lt(get(t, slot, i), splat(REAL_MAX / UPSCALE));
            vec sum = v_select(up, get(t, slot, i), get(t, slot + 1, i));
            set(t, slot, i, v_select(up, splat(UPSCALE), splat(1 / UPSCALE)));
            set(t, slot + 1, i, 1 / sum + (sum - sum));
        }
}

// A q that underflows still has a finite logarithm, log y - log sum(y). Its term takes y in the
// place of q, and the finish adds p log sum(y).
STEP(probs_kl) {
    vec p = c->x * r->stat[X_SCALE] * r->stat[X_INVERSE];
    vec q = c->y * r->stat[Y_SCALE] * r->stat[Y_INVERSE];
    mask underflows = v_lt(q, splat(REAL_MIN));
    c->term[0] = times(p, v_log_ratio(p, v_select(underflows, c->y, q))) + (q - p);
    c->term[1] = v_keep(underflows, p);
}
SWEEP(probs_kl, READ_Y | PREFETCH | SIDE_BY_SIDE, SUM_4, 2)

static void probs_kl_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        vec kl = get(t, SUM_4, i), owed = get(t, SUM_5, i);
        bool any = false;
        UNROLLED (lane, LANES)
            any |= owed[lane] > 0;
        if (any)
            kl -= times(owed, v_log(get(t, Y_SCALE, i)) + v_log(get(t, Y_INVERSE, i)));
        set_divergence(t, i, kl);
    }
}

#define KL_OF_PROBS_OP                                                                             \
    {{{both_sums_sweep, invert_sums, SUM_0, 4}, {probs_kl_sweep, probs_kl_finish, SUM_4, 2}},      \
     2,                                                                                            \
     .cost = 4}
