// Cross-entropy and its gradient. With targets t_j = w_j ((1 - e) y_j + e sum(y) / q), their sum T,
// d_j = max - x_j and S = sum exp(-d_j), the loss is T log S + sum t_j d_j. No term is negative,
// so nothing cancels. The gradient is T exp(-d_j) / S - t_j.
// The distances are halved, and get their weights before they are summed, so that nothing overflows
// unless the loss does. A z-loss adds z M L^2, where M is the row's weight and L its logsumexp, and
// so adds 2 z M L to the factor of the probabilities.

// Soft labels come with READ_Y. Plain class indices need neither that nor READ_CLASS_WEIGHT.
enum { SMOOTHED = READ_CLASS_WEIGHT, SOFT = READ_Y | SMOOTHED };
enum { HALF_DISTANCE = SUM_2, MASS, LABEL_SUM, SPREAD_HALF_DISTANCE };
// The gradient's factors take the places of sums that are spent.
enum { TOTAL = SUM_0, TOP_REST, KEEP, SPREAD };

INLINE int loss_variant(const fs_tile *t) {
    return t->y.data ? SOFT : t->options->smoothing ? SMOOTHED : 0;
}

INLINE vec nonnegative(vec x) { return v_select(v_lt(x, splat(0)), splat(NOT_A_NUMBER), x); }

// Returns d / 2, with exp(-d) in `kept`. With EXP, x holds logits; without, probabilities.
INLINE vec half_distance(cell *c, const row *r, int mode) {
    if (mode & EXP)
        return half_below_top(c, r);
    c->kept = nonnegative(c->x) / r->stat[TOP];
    return v_log_ratio(r->stat[TOP], c->x) / 2;
}

// a * b, where 0 * inf is 0.
INLINE vec times(vec a, vec b) { return v_keep(v_ne(a, splat(0)), a * b); }

INLINE vec label_mass(const cell *c, const row *r, int mode) {
    return mode & READ_Y ? c->y : v_keep(is_label(c, r), splat(1));
}

STEP(loss_terms) {
    vec half = half_distance(c, r, mode);
    split_terms(c->term, c->x, r->stat[TOP], c->kept);
    if (!(mode & SMOOTHED)) { // Picking out the label's logit leaves more registers to exp.
        c->term[2] = v_keep(is_label(c, r), mode & EXP ? c->x : half);
        return;
    }
    vec y = label_mass(c, r, mode), weight = c->class_weight * r->stat[WEIGHT];
    c->term[2] = times(weight * y, half);
    c->term[3] = c->class_weight * y;
    c->term[4] = y;
    c->term[5] = times(weight * r->share, half);
}

INLINE void loss_sweep_with(const fs_tile *t, int mode) {
    switch (loss_variant(t)) {
    case SOFT: sweep(t, loss_terms, mode | SOFT, SUM_0, 6); break;
    case SMOOTHED: sweep(t, loss_terms, mode | SMOOTHED, SUM_0, 6); break;
    default: sweep(t, loss_terms, mode, SUM_0, 3);
    }
}
static void loss_sweep(const fs_tile *t) { loss_sweep_with(t, EXP | PREFETCH); }
static void kept_loss_sweep(const fs_tile *t) { loss_sweep_with(t, EXP | PREFETCH | WRITE_KEPT); }
static void probs_loss_sweep(const fs_tile *t) { loss_sweep_with(t, 0); }

// For plain class indices, the label's class weight is part of the row's weight.
static void weigh_labels(const fs_tile *t) {
    const real *class_weight = t->options->class_weight;
    for (ptrdiff_t i = 0; class_weight && i < t->rows; i++)
        slot_line(t, WEIGHT)[i] *= class_weight[label_of(t, i)];
}

INLINE void finish_loss(const fs_tile *t, bool logits, bool gradient) {
    const fs_options *o = t->options;
    const bool plain = loss_variant(t) == 0;
    const real keep = 1 - o->smoothing, share = o->smoothing / o->classes,
               class_total = o->class_total;
    if (plain)
        weigh_labels(t);
    FOR_ROWS (i, t) {
        vec weight = get(t, WEIGHT, i), rest = others(t, SUM_0, i) + poison(t, TOP, i);
        vec total = splat(1), half = get(t, HALF_DISTANCE, i), spread = splat(0);
        if (plain) {
            if (logits)
                half = v_fma(half, splat(-0.5), get(t, TOP, i) / 2);
            half *= weight;
        } else {
            // The sums of soft labels may have overflowed, and a factor of 0 must still give 0.
            vec labels = get(t, LABEL_SUM, i), spread_half = get(t, SPREAD_HALF_DISTANCE, i);
            spread = times(splat(share), labels);
            total = times(splat(keep), get(t, MASS, i)) + spread * class_total;
            half = times(splat(keep), half) +
                   v_keep(v_ne(spread_half, splat(0)), times(labels, spread_half));
        }
        total = times(weight, total);
        vec log_sum = v_log1p(rest), pull = splat(0);
        vec loss = v_fma(v_keep(v_ne(rest, splat(0)), total), log_sum, 2 * half);
        if (o->z_loss) {
            vec mass = plain ? weight : times(weight, get(t, MASS, i));
            vec normaliser = get(t, TOP, i) + log_sum;
            pull = times(mass * (real)o->z_loss, normaliser);
            loss += times(pull, normaliser);
        }
        set(t, FS_RESULT, i, v_keep(v_ne(total, splat(0)), loss));
        if (gradient) {
            vec factor = (total + 2 * pull) / (1 + rest);
            set(t, FACTOR, i, factor);
            set(t, TOTAL, i, total);
            set(t, TOP_REST, i, factor * rest - 2 * pull);
            set(t, KEEP, i, weight * keep);
            set(t, SPREAD, i, weight * spread);
        }
    }
}
static void loss_finish(const fs_tile *restrict t) { finish_loss(t, true, false); }
static void probs_loss_finish(const fs_tile *restrict t) { finish_loss(t, false, false); }
static void gradient_finish(const fs_tile *restrict t) { finish_loss(t, true, true); }

STEP(gradient) {
    vec total = r->stat[TOTAL], target = v_keep(is_label(c, r), total);
    if (mode & SMOOTHED)
        target = c->class_weight * v_fma(label_mass(c, r, mode), r->stat[KEEP], r->stat[SPREAD]);
    // Where the label is the maximum, T p - t would cancel. T (1 - p) is known from the other
    // classes.
    vec at_top = (total - target) - r->stat[TOP_REST],
        elsewhere = v_fma(c->kept, r->stat[FACTOR], -target);
    mask labelled = mode & SMOOTHED ? v_lt(total / 2, target) : is_label(c, r);
    c->out = v_keep(v_ne(total, splat(0)),
                    v_select(labelled & v_eq(c->kept, splat(1)), at_top, elsewhere));
}

static void gradient_sweep(const fs_tile *t) {
    switch (loss_variant(t)) {
    case SOFT: sweep(t, gradient, READ_KEPT | WRITE_OUT | SOFT, 0, 0); break;
    case SMOOTHED: sweep(t, gradient, READ_KEPT | WRITE_OUT | SMOOTHED, 0, 0); break;
    default: sweep(t, gradient, READ_KEPT | WRITE_OUT, 0, 0);
    }
}

#define LOSS_OP {{TOP_STAGE, {loss_sweep, loss_finish, SUM_0, 6}}, 2, .cost = 2}
#define LOSS_OF_PROBS_OP                                                                           \
    {{TOP_STAGE, {probs_loss_sweep, probs_loss_finish, SUM_0, 6}}, 2, .cost = 5}
#define LOSS_GRAD_OP                                                                               \
    {{TOP_STAGE, {kept_loss_sweep, gradient_finish, SUM_0, 6}, {gradient_sweep}},                  \
     3,                                                                                            \
     .keeps = true,                                                                                \
     .cost = 3}
