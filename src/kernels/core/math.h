// Vector exp and log. tests/test_math.py enforces the error bounds stated here.
#include "coefficients.h"

#define LN2 0.6931471805599453
#define SQRT2 1.4142135623730951
#define POLYNOMIAL(c, x) horner(c, sizeof c / sizeof *c, x)

INLINE vec horner(const real *c, int terms, vec x) {
    vec p = splat(c[0]);
    UNROLLED (i, terms - 1)
        p = v_fma(p, x, splat(c[i + 1]));
    return p;
}

// rate * log2(e) as the sum of two floats, which makes a temperature free and exact.
typedef struct {
    vec hi, lo;
} exp_rate;

INLINE exp_rate make_exp_rate(double rate) {
    const double log2e = 1.4426950408889634, log2e_rest = 2.0355273740931033e-17;
    real hi = rate * log2e;
    return (exp_rate){splat(hi), splat((rate * log2e - hi) + rate * log2e_rest)};
}

// rate * log2(e) * x = n + r, with n whole and |r| <= 1/2. `rounded` has n in its lowest bits.
typedef struct {
    vec rounded, n, r;
} exponent_parts;

INLINE exponent_parts split_exponent(vec x, exp_rate rate) {
    vec rounded = v_fma(x, rate.hi, splat(ROUNDER)), n = rounded - ROUNDER;
    return (exponent_parts){rounded, n, v_fma(x, rate.lo, v_product_minus(x, rate.hi, n))};
}

// exp(rate * x) for rate * x <= 88 (float64: 709). Exactly 1 at 0, NaN for NaN, and 0 where the
// result would be subnormal. Relative error: at most 2.4e-7 in float32 and 6e-16 in float64.
INLINE vec v_exp_at(vec x, exp_rate rate) {
    exponent_parts e = split_exponent(x, rate);
    vec power = v_fma(POLYNOMIAL(EXP2_POLY, e.r), e.r, splat(1));
    return v_keep(v_not_lt(e.n, splat(1 - EXPONENT_BIAS)), v_ldexp(power, e.n, e.rounded));
}

INLINE vec v_exp(vec x) { return v_exp_at(x, make_exp_rate(1)); }

#ifdef v_lookup
// A cheaper exp, for rows whose maximum is known: see shift.h.
enum { FRACTION_BITS = __builtin_ctz(LANES) };
// Adding this rounds to a multiple of 1 / LANES, and leaves that many of them in the lowest bits.
#define STEP_ROUNDER ((real)(3 << (MANTISSA_BITS - 1 - FRACTION_BITS)))

// 2^(rate * max(x, lowest) - shift), where `rounder` is STEP_ROUNDER less the shift. The result
// must be a normal number. Nothing is rounded before the polynomial, so the error is within
// v_exp's.
INLINE vec v_exp2_shifted(vec x, vec rate, vec rounder, vec lowest) {
    // 2^(n + j / LANES + r) is entry j of a table, with n added to its exponent, times a cubic in
    // r.
#define ENTRY(j) EXP2_TABLE[(j) * 16 / LANES]
    const int places = MANTISSA_BITS - FRACTION_BITS;
    const vec table = (vec)((words)(vec){EACH_LANE(ENTRY)} - (LANE_NUMBERS << places));
    x = v_max(lowest, x);
    vec rounded = v_fma(x, rate, rounder), r = v_product_minus(x, rate, rounded - rounder);
    vec scale = (vec)((words)v_lookup(table, rounded) + ((words)rounded << places));
    return v_fma(POLYNOMIAL(EXP2_STEP_POLY, r), r, splat(1)) * scale;
}
#endif

// k log 2 + log((1 + s) / (1 - s)), where that ratio is within a factor of sqrt 2 of 1.
INLINE vec log_reduced(vec k, vec s) {
    vec z = s * s;
    return v_fma(k, splat(LN2), v_fma(s * z, POLYNOMIAL(LOG_POLY, z), s + s));
}

// log(a / b) for any a, b >= 0. The quotient is never rounded, so it cannot overflow, and a near b
// loses nothing. Relative error: at most 3e-7 in float32 and 6e-16 in float64.
INLINE vec v_log_ratio(vec a, vec b) {
    vec a_exponent, b_exponent;
    a = v_frexp(a, &a_exponent);
    b = v_frexp(b, &b_exponent);
    mask high = v_lt(b * (real)SQRT2, a), low = v_lt(a * (real)SQRT2, b);
    vec k = (a_exponent + v_keep(high, splat(1))) - (b_exponent + v_keep(low, splat(1)));
    a += v_keep(low, a);
    b += v_keep(high, b);
    return log_reduced(k, (a - b) / (a + b));
}

INLINE vec v_log(vec x) { return v_log_ratio(x, splat(1)); }

// log(a + b) for a sum that is a positive normal number or NaN. A tiny b beside a = 1 is kept.
INLINE vec v_log_sum(vec a, vec b) {
    vec sum = a + b, k;
    vec power = (vec)((words)(sum * (real)SQRT2) & (words)splat(INF)); // the nearest power of two
    v_frexp(power, &k);
    return log_reduced(k, ((a - power) + b) / (sum + power));
}

INLINE vec v_log1p(vec x) { return v_log_sum(splat(1), x); }

// Both functions on arrays, for the tests of their bounds.
static void exp_array(ptrdiff_t n, const void *x, void *out) {
    for (ptrdiff_t i = 0; i < n; i += LANES)
        v_store((real *)out + i, v_exp(v_load((real *)x + i, MIN(LANES, n - i))),
                MIN(LANES, n - i));
}

static void log_array(ptrdiff_t n, const void *x, void *out) {
    for (ptrdiff_t i = 0; i < n; i += LANES)
        v_store((real *)out + i, v_log(v_load((real *)x + i, MIN(LANES, n - i))),
                MIN(LANES, n - i));
}
