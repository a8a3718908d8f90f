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

// Along rows, a plain loss of logits takes softmax's sweeps, and visits each label by itself.
enum { LABEL_ENTRY = HALF_DISTANCE, PROBABILITY_FACTOR = KEEP, LABEL_GRADIENT = SPREAD };
INLINE bool labels_apart(const fs_tile *t) { return !t->across && loss_variant(t) == 0; }

// Where row i has its label, or NULL if that is in another block of the row.
INLINE real *label_entry(const fs_tile *t, fs_lines lines, ptrdiff_t i) {
    const size_t j = label_of(t, i) - t->first_class;
    return j < (size_t)t->classes ? line_of(lines, i) + j : NULL;
}

static void pick_labels(const fs_tile *restrict t) {
    for (ptrdiff_t i = 0; i < t->rows; i++) {
        const real *logit = label_entry(t, t->x, i);
        slot_line(t, LABEL_ENTRY)[i] = logit ? *logit : 0;
    }
}

static void choose_loss_shifts(const fs_tile *t) {
    if (labels_apart(t))
        choose_shifts(t);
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
    if (!(mode & SMOOTHED)) {
        // Only the label's distance counts, and the finish takes it. A subnormal probability would
        // be flushed from the sum, but its root is not.
        c->term[2] = v_keep(is_label(c, r), mode & EXP ? c->x : (vec)v_sqrt(c->x));
        return;
    }
    vec y = label_mass(c, r, mode), weight = c->class_weight * r->stat[WEIGHT];
    c->term[2] = times(weight * y, half);
    c->term[3] = c->class_weight * y;
    c->term[4] = y;
    c->term[5] = times(weight * r->share, half);
}

INLINE void loss_sweep_with(const fs_tile *t, int mode) {
    if (loss_variant(t) == SOFT) {
        sweep(t, loss_terms, mode | SOFT, SUM_0, 6);
    } else if (loss_variant(t) == SMOOTHED) {
        sweep(t, loss_terms, mode | SMOOTHED, SUM_0, 6);
    } else if (t->across || !(mode & EXP)) {
        sweep(t, loss_terms, mode, SUM_0, 3);
    } else {
        pick_labels(t);
        (mode & WRITE_KEPT ? kept_split_sum_sweep : split_sum_sweep)(t);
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
    const bool apart = logits && labels_apart(t);
    if (plain)
        weigh_labels(t);
    if (apart && gradient)
        FOR_ROWS (i, t)
            set(t, FACTOR, i, 1 / get(t, SUM_1, i) + poison(t, TOP, i));
    if (apart)
        unshift(t, SUM_0);
    FOR_ROWS (i, t) {
        vec weight = get(t, WEIGHT, i), rest = others(t, SUM_0, i) + poison(t, TOP, i);
        vec total = splat(1), half = get(t, HALF_DISTANCE, i), spread = splat(0);
        if (plain) {
            const vec top = get(t, TOP, i), label = get(t, LABEL_ENTRY, i);
            half = weight * (logits ? half_below(top / 2, label) : v_log_ratio(v_sqrt(top), label));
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
        vec factor = (total + 2 * pull) / (1 + rest);
        if (gradient && apart) {
            // Where the label is the maximum, T p - T would cancel: see `gradient`.
            vec below = get(t, LABEL_ENTRY, i) - get(t, TOP, i);
            vec entry = v_select(v_eq(below, splat(0)), 2 * pull - factor * rest,
                                 v_fma(v_exp(below), factor, -total));
            set(t, LABEL_GRADIENT, i, v_keep(v_ne(total, splat(0)), entry));
            set(t, PROBABILITY_FACTOR, i, total + 2 * pull);
        } else if (gradient) {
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

// The probability comes first, so that an absent class gets 0 however large its row's weight.
STEP(weigh_probability) { c->out = times(r->stat[PROBABILITY_FACTOR], c->kept * r->stat[FACTOR]); }

static void gradient_sweep(const fs_tile *t) {
    if (loss_variant(t) == SOFT) {
        sweep(t, gradient, READ_KEPT | WRITE_OUT | SOFT | LONG_STEP, 0, 0);
    } else if (loss_variant(t) == SMOOTHED) {
        sweep(t, gradient, READ_KEPT | WRITE_OUT | SMOOTHED | LONG_STEP, 0, 0);
    } else if (t->across) {
        sweep(t, gradient, READ_KEPT | WRITE_OUT, 0, 0);
    } else {
        sweep(t, weigh_probability, READ_KEPT | WRITE_OUT | SIDE_BY_SIDE, 0, 0);
        for (ptrdiff_t i = 0; i < t->rows; i++)
            if (label_entry(t, t->out, i))
                *label_entry(t, t->out, i) = slot_line(t, LABEL_GRADIENT)[i];
    }
}

#define LOSS_TOP_STAGE {top_sweep, choose_loss_shifts, TOP, 1, true}
#define LOSS_OP {{LOSS_TOP_STAGE, {loss_sweep, loss_finish, SUM_0, 6}}, 2, .cost = 2}
#define LOSS_OF_PROBS_OP                                                                           \
    {{TOP_STAGE, {probs_loss_sweep, probs_loss_finish, SUM_0, 6}}, 2, .cost = 5}
#define LOSS_GRAD_OP                                                                               \
    {{LOSS_TOP_STAGE, {kept_loss_sweep, gradient_finish, SUM_0, 6}, {gradient_sweep}},             \
     3,                                                                                            \
     .keeps = true,                                                                                \
     .cost = 3}
