// Row kernels for Newton's method. The Hessian of a row's loss in its outputs is held as a vector
// a >= 0, which stands for diag(a) - a a' / sum(a). For softmax, a is the weighted probabilities.

// The Hessian times x, where y is a: a_j (x_j - mean), with the mean weighted by a.
STEP(weighted_mean) { c->term[0] = c->y, c->term[1] = c->y * c->x; }
SWEEP(weighted_mean, READ_Y, SUM_0, 2)

static void mean_finish(const fs_tile *restrict t) {
    FOR_ROWS (i, t) {
        vec inverse = 1 / v_max(splat(REAL_MIN), get(t, SUM_0, i));
        set(t, FACTOR, i, inverse);
        set(t, OFFSET, i, get(t, SUM_1, i) * inverse);
    }
}

// In a confident row, the rounding of that mean would be all of the top class's result.
STEP(mean_error) { c->term[0] = c->y * (c->x - r->stat[OFFSET]); }
SWEEP(mean_error, READ_Y, SUM_1, 1)

STEP(deviation) { c->out = c->y * v_fma(r->stat[SUM_1], -r->stat[FACTOR], c->x - r->stat[OFFSET]); }
SWEEP(deviation, READ_Y | WRITE_OUT, 0, 0)

#define CURVATURE_PRODUCT_OP                                                                       \
    {{{weighted_mean_sweep, mean_finish, SUM_0, 2},                                                \
      {mean_error_sweep, NULL, SUM_1, 1},                                                          \
      {deviation_sweep}},                                                                          \
     3,                                                                                            \
     .cost = 2}

// The Hessian's diagonal, where x is a.
STEP(sum_x) { c->term[0] = c->x; }
SWEEP(sum_x, 0, SUM_0, 1)

STEP(diagonal) { c->out = c->x / v_max(splat(REAL_MIN), r->stat[SUM_0]) * (r->stat[SUM_0] - c->x); }
SWEEP(diagonal, WRITE_OUT, 0, 0)

#define CURVATURE_DIAGONAL_OP {{{sum_x_sweep, NULL, SUM_0, 1}, {diagonal_sweep}}, 2, .cost = 1}

// Least squares: half the squared distance from the label. Its Hessian is the row's weight.
STEP(residual) {
    vec error = c->x - label_mass(c, r, mode);
    c->out = error * r->stat[WEIGHT];
    c->term[0] = c->out * error / 2;
}

static void residual_sweep(const fs_tile *t) {
    if (t->y.data)
        sweep(t, residual, WRITE_OUT | READ_Y, FS_RESULT, 1);
    else
        sweep(t, residual, WRITE_OUT, FS_RESULT, 1);
}

#define SQUARES_GRAD_OP {{{residual_sweep, NULL, FS_RESULT, 1}}, 1, .cost = 1}

STEP(weigh) { c->out = c->x * r->stat[WEIGHT]; }
SWEEP(weigh, WRITE_OUT, 0, 0)

#define WEIGH_OP {{{weigh_sweep}}, 1, .cost = 1}
