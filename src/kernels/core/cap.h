// Soft-capped logits, c tanh(x / c), on their way into a tile. They are formed in float64, since
// float32 would round a logit of 50 by too much for the error bound of its probability.

#define LINEAR_TANH 1e-8   // Below this, tanh(t) rounds to t and its slope to 1.
#define SATURATED_TANH 350 // Beyond this, the slope is next to nothing, and exp would underflow.

// Caps whole vectors in place, and writes their derivatives. NaN and -inf stay as they are.
static void cap(ptrdiff_t n, double limit, void *x, void *slopes) {
    for (ptrdiff_t i = 0; i < n; i += LANES) {
        vec logit = v_load((real *)x + i, LANES), t = v_abs(logit) / limit;
        mask bends = v_lt(splat(LINEAR_TANH), t) & v_ne(logit, splat(-INF));
        mask moves = v_lt(t, splat(SATURATED_TANH));
        // With u = exp(-2 t), tanh(t) is (1 - u) / (1 + u), and its slope is 4 u / (1 + u)^2.
        // Near u = 1 the power of two is 1, so 1 - u does not cancel.
        exponent_parts e =
            split_exponent(v_select(moves, t, splat(SATURATED_TANH)), make_exp_rate(-2));
        vec power = v_ldexp(splat(1), e.n, e.rounded), rest = POLYNOMIAL(EXP2_POLY, e.r) * e.r;
        vec u = v_fma(power, rest, power), inverse = 1 / (1 + u);
        vec size = v_fma(power, -rest, 1 - power) * inverse * limit;
        vec capped = v_select(v_lt(logit, splat(0)), -size, size);
        vec slope = v_keep(moves, 4 * u * inverse * inverse);
        v_store((real *)x + i, v_select(bends, capped, logit), LANES);
        v_store((real *)slopes + i, v_select(bends, slope, splat(1)), LANES);
    }
}
