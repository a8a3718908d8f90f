// Row kernels for Newton's method. The Hessian of a row's loss in its outputs is held as a vector
// a >= 0, which stands for diag(a) - a a' / sum(a). For softmax, a is the weighted probabilities.

// The Hessian times x, where y is a: a_j (x_j - mean), with the mean weighted by a. The deviations
// from the mean are first clipped to the options' limit, which the certificate needs and Newton's
// method leaves infinite. The row's result is sum a_j deviation_j^2.
STEP(weighted_mean) { c->term[0] = c->y, c->term[1] = c->y * c->x; }
SWEEP(weighted_mean, READ_Y, SUM_0, 2)

static void mean_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        vec inverse = 1 / v_max(splat(REAL_MIN), get(t, SUM_0, i));
        set(t, FACTOR, i, inverse);
        set(t, OFFSET, i, get(t, SUM_1, i) * inverse);
    }
}

INLINE vec clipped_deviation(const cell *c, const row *r) {
    return v_max(-r->limit, v_min(r->limit, c->x - r->stat[OFFSET]));
}

// The deviations are centred once more: in a confident row, the rounding of the mean would be all
// of the top class's result.
enum { MEAN_ERROR = FS_EXTRA }; // the slot after FS_RESULT, which is otherwise unused here
STEP(mean_error) {
    vec deviation = clipped_deviation(c, r);
    c->term[1] = c->y * deviation;
    c->term[0] = c->term[1] * deviation;
}
SWEEP(mean_error, READ_Y, FS_RESULT, 2)

INLINE vec centred_deviation(const cell *c, const row *r) {
    return v_fma(r->stat[MEAN_ERROR], -r->stat[FACTOR], clipped_deviation(c, r));
}

STEP(curvature_product) { c->out = c->y * centred_deviation(c, r); }
SWEEP(curvature_product, READ_Y | WRITE_OUT, 0, 0)

#define DEVIATION_STAGES                                                                           \
    {weighted_mean_sweep, mean_finish, SUM_0, 2}, {mean_error_sweep, NULL, FS_RESULT, 2}
#define CURVATURE_PRODUCT_OP {{DEVIATION_STAGES, {curvature_product_sweep}}, 3, .cost = 2}

// The Hessian's diagonal, where x is a.
// In a confident row, sum(a) - a_j would cancel for the top class, so the others are summed apart.
STEP(split_curvature) { split_terms(c->term, c->x, r->stat[TOP], c->x); }
SWEEP(split_curvature, 0, SUM_0, 2)

static void diagonal_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t)
        set(t, FACTOR, i, 1 / v_max(splat(REAL_MIN), get(t, SUM_1, i)));
}

STEP(diagonal) {
    vec share = c->x * r->stat[FACTOR];
    c->out = share * v_select(v_lt(splat(0.75), share), r->stat[SUM_0], r->stat[SUM_1] - c->x);
}
SWEEP(diagonal, WRITE_OUT, 0, 0)

#define CURVATURE_DIAGONAL_OP                                                                      \
    {{TOP_STAGE, {split_curvature_sweep, diagonal_finish, SUM_0, 2}, {diagonal_sweep}},            \
     3,                                                                                            \
     .cost = 2}

// Least squares: half the squared distance from the label. Its Hessian is the row's weight.
STEP(residual) {
    vec error = c->x - label_mass(c, r, mode);
    c->out = error * r->stat[WEIGHT];
    c->term[0] = c->out * error / 2;
}

static void residual_sweep(const fs_tile *t) {
    if (t->y.data)
        sweep(t, residual, WRITE_OUT | READ_Y | LONG_STEP, FS_RESULT, 1);
    else
        sweep(t, residual, WRITE_OUT | LONG_STEP, FS_RESULT, 1);
}

#define SQUARES_GRAD_OP {{{residual_sweep, NULL, FS_RESULT, 1}}, 1, .cost = 1}

STEP(weigh) { c->out = c->x * r->stat[WEIGHT]; }
SWEEP(weigh, WRITE_OUT, 0, 0)

#define WEIGH_OP {{{weigh_sweep}}, 1, .cost = 1}
