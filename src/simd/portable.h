// Every vector operation in plain C. An ISA's header defines, as macros, those that it does
// better, and then includes this file for the rest.
#pragma once
#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#define REGISTERS 16
#endif
#include "vector.h"

// v_lookup(table, index) has no such default. It picks, in float32, the lanes that the index's
// lowest bits name. Only an ISA that does so in one instruction, and flushes subnormals, should
// define it.

// Comparisons give a `mask`, which takes & and |. Only v_ne and v_not_lt hold for NaN.
#ifndef v_select
typedef words mask;
#define v_lt(a, b) ((mask)((a) < (b)))
#define v_not_lt(a, b) (~v_lt(a, b))
#define v_eq(a, b) ((mask)((a) == (b)))
#define v_ne(a, b) ((mask)((a) != (b)))
#define v_same_words(a, b) ((mask)((a) == (b)))
INLINE vec v_select(mask m, vec a, vec b) { return (vec)((m & (words)a) | (~m & (words)b)); }
INLINE mask v_first_lanes(ptrdiff_t n) { return v_lt(LANE_PLACES, splat(n)); }
#endif

#ifndef v_is_set
INLINE mask v_is_set(flags f) { return (mask)(__builtin_convertvector(f, words) != 0); }
#endif

// A bit for each lane of the mask.
#ifndef v_lanes
INLINE unsigned v_lanes(mask m) {
    unsigned bits = 0;
    UNROLLED (i, LANES)
        bits |= m[i] & 1u << i;
    return bits;
}
#endif

// With a NaN in b, these give NaN. With one in a, they give either operand.
#ifndef v_max
INLINE vec v_max(vec a, vec b) { return v_select(v_lt(b, a), a, b); }
INLINE vec v_min(vec a, vec b) { return v_select(v_lt(a, b), a, b); }
#endif

#ifndef v_fma
#define v_fma(a, b, c) ((a) * (b) + (c))
// a * b - c, accurate where the two nearly cancel: the product of the upper halves is exact.
INLINE vec v_product_minus(vec a, vec b, vec c) {
    const word upper = ~(word)0 << (MANTISSA_BITS / 2 + 1);
    vec a_hi = (vec)((words)a & upper), b_hi = (vec)((words)b & upper);
    return (a_hi * b_hi - c) + (a_hi * (b - b_hi) + (a - a_hi) * b);
}
// The same for a * b + c, and for operands that may be infinite.
INLINE vec v_product_plus(vec a, vec b, vec c) {
    vec accurate = v_product_minus(a, b, -c);
    return v_select(v_eq(accurate, accurate), accurate, a * b + c);
}
#else
#define v_product_plus v_fma
#define v_product_minus(a, b, c) v_fma(a, b, -(c))
#endif

#ifndef v_sqrt
INLINE vec v_sqrt(vec x) {
    UNROLLED (i, LANES)
        x[i] = __builtin_sqrt(x[i]);
    return x;
}
#endif

// Adding this rounds to a whole number n, and leaves n + EXPONENT_BIAS in the lowest bits.
#define ROUNDER ((real)((word)3 << (MANTISSA_BITS - 1)) + EXPONENT_BIAS)

#ifndef v_ldexp
// x * 2^n, given rounded = n + ROUNDER, for n in the range of normal numbers.
#define v_ldexp(x, n, rounded) ((x) * (vec)((words)(rounded) << MANTISSA_BITS))

// Splits x >= 0 into a mantissa in [1, 2) and an exponent, which is -inf for 0, and x if that is
// inf or NaN.
INLINE vec v_frexp(vec x, vec *exponent) {
    const word one = (word)1 << MANTISSA_BITS;
    mask subnormal = v_lt(x, splat(REAL_MIN));
    words bits = (words)v_select(subnormal, x * (real)one, x);
    vec e = (vec)(bits >> MANTISSA_BITS | (words)splat(one)) - (real)(one + EXPONENT_BIAS);
    e -= v_select(subnormal, splat(MANTISSA_BITS), splat(0));
    *exponent = v_select(v_eq(x, splat(0)), splat(-INF), v_select(v_lt(x, splat(INF)), e, x));
    return (vec)((bits & (one - 1)) | (words)splat(1));
}
#endif

// The first `bytes` of a vector. Memory past them is not touched, and loads as zero.
#ifndef v_load_bytes
INLINE vec v_load_bytes(const void *p, ptrdiff_t bytes) {
    vec v = {0};
    if (bytes % SIZE) {
        __builtin_memcpy(&v, p, bytes);
        return v;
    }
    UNROLLED (i, LANES)
        if (i * SIZE < bytes)
            __builtin_memcpy((real *)&v + i, (real *)p + i, SIZE);
    return v;
}
INLINE void v_store_bytes(void *p, vec v, ptrdiff_t bytes) {
    if (bytes % SIZE)
        __builtin_memcpy(p, &v, bytes);
    else
        UNROLLED (i, LANES)
            if (i * SIZE < bytes)
                __builtin_memcpy((real *)p + i, (real *)&v + i, SIZE);
}
#endif

#ifndef v_widen_halves
#define v_widen_halves(h) __builtin_convertvector(h, float_bits)
#define v_narrow_to_halves(w) __builtin_convertvector(w, halves)
#endif

#ifndef v_from_float16
INLINE floats v_from_float16(halves h) {
    float_bits bits = v_widen_halves(h), size = (bits & 0x7fff) << 13;
    float_bits special = (float_bits)(size >= 0x0f800000) & 0x7f800000;
    return (floats)((float_bits)((floats)size * 0x1p112f) | special | (bits & 0x8000) << 16);
}
INLINE halves v_to_float16(floats x) {
    float_bits size = (float_bits)x & 0x7fffffff;
    float_bits normal = (size - (112u << 23) + 0xfff + (size >> 13 & 1)) >> 13;
    float_bits subnormal = (float_bits)((floats)size + 0.5f) - 0x3f000000; // the sum rounds it
    float_bits small = (float_bits)(size < 113u << 23), large = (float_bits)(size >= 143u << 23);
    float_bits special = 0x7c00 | ((float_bits)(size > 0x7f800000) & 0x200);
    float_bits h = (small & subnormal) | (large & special) | (~small & ~large & normal);
    return v_narrow_to_halves(h | ((float_bits)x >> 16 & 0x8000));
}
#endif

// Whether n lanes are known, while compiling, to be all of them.
#define IS_WHOLE(n) (__builtin_constant_p(n) && (n) == LANES)

// Loads and stores of the first n lanes.
INLINE vec v_load(const real *p, ptrdiff_t n) {
    vec v;
    if (!IS_WHOLE(n))
        return v_load_bytes(p, n * SIZE);
    __builtin_memcpy(&v, p, sizeof v);
    return v;
}
INLINE void v_store(real *p, vec v, ptrdiff_t n) {
    if (!IS_WHOLE(n))
        v_store_bytes(p, v, n * SIZE);
    else
        __builtin_memcpy(p, &v, sizeof v);
}

INLINE vec v_keep(mask m, vec x) { return v_select(m, x, splat(0)); }
INLINE vec v_abs(vec x) { return (vec)((words)x & ~(words)splat(-0.0)); }
