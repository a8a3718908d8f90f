// Products with the Jacobians of softmax and log_softmax. x is the forward result, y the gradient.
// The first has so little arithmetic that converting half precision in buffers would double its
// time.

STEP(expectation) { c->term[0] = c->x * c->y; }
SWEEP_OF_HALVES(expectation, READ_Y | SIDE_BY_SIDE, FS_RESULT, 1)

STEP(softmax_backward) { c->out = c->x * r->rate * (c->y - r->stat[FS_RESULT]); }
SWEEP_OF_HALVES(softmax_backward, READ_Y | WRITE_OUT | SIDE_BY_SIDE, 0, 0)

#define SOFTMAX_BACKWARD_OP                                                                        \
    {{{expectation_sweep, NULL, FS_RESULT, 1}, {softmax_backward_sweep}},                          \
     2,                                                                                            \
     .takes_halves = true,                                                                         \
     .cost = 2}

STEP(sum_y) { c->term[0] = c->y; }
SWEEP(sum_y, READ_Y, FS_RESULT, 1)

STEP(log_softmax_backward) {
    vec p = v_select(v_lt(splat(EXPONENT_BIAS * LN2), c->x), splat(INF), v_exp(c->x));
    c->out = v_fma(p, -r->stat[FS_RESULT], c->y) * r->rate;
}
SWEEP(log_softmax_backward, READ_Y | WRITE_OUT | PREFETCH | SIDE_BY_SIDE, 0, 0)

#define LOG_SOFTMAX_BACKWARD_OP                                                                    \
    {{{sum_y_sweep, NULL, FS_RESULT, 1}, {log_softmax_backward_sweep}}, 2, .cost = 2}
