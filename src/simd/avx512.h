// AVX-512 F, DQ, BW and VL.
#define VECTOR_BYTES 64
#define REGISTERS 32
#include "vector.h"

#if FS_BITS == 32
#define OP(name) _mm512_##name##_ps
#define COMPARE _mm512_cmp_ps_mask
#define v_same_words(a, b) _mm512_cmpeq_epi32_mask((__m512i)(a), (__m512i)(b))
#define v_widen_halves(h) ((float_bits)_mm512_cvtepu16_epi32((__m256i)(h)))
#define v_narrow_to_halves(w) ((halves)_mm512_cvtepi32_epi16((__m512i)(w)))
#define v_lookup(table, index) _mm512_permutexvar_ps((__m512i)(index), table)
#define v_from_float16(h) _mm512_cvtph_ps((__m256i)(h))
#define v_to_float16(x) ((halves)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT))
#define FLAG_BYTES(f) ((__m128i)(f))
typedef __mmask16 mask;

// AVX512-BF16, for linalg/pairs.h. As assembly, it can be used once the CPU is known to have it,
// with no second build of every kernel.
#define HAS_PAIRS CPU_HAS_avx512bf16
INLINE vec v_dot_pairs(vec a, vec b, vec sum) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
}
INLINE halves v_to_bfloat16(vec x) {
    __m256i rounded;
    __asm__("vcvtneps2bf16 %1, %0" : "=v"(rounded) : "v"(x));
    return (halves)rounded;
}
#else
#define OP(name) _mm512_##name##_pd
#define COMPARE _mm512_cmp_pd_mask
#define v_same_words(a, b) _mm512_cmpeq_epi64_mask((__m512i)(a), (__m512i)(b))
#define FLAG_BYTES(f) _mm_cvtsi64_si128((long long)(f))
typedef __mmask8 mask;
#endif

#define v_lt(a, b) COMPARE(a, b, _CMP_LT_OQ)
#define v_not_lt(a, b) COMPARE(a, b, _CMP_NLT_UQ)
#define v_eq(a, b) COMPARE(a, b, _CMP_EQ_OQ)
#define v_ne(a, b) COMPARE(a, b, _CMP_NEQ_UQ)
#define v_select(m, a, b) ((vec)OP(mask_mov)(b, m, a))
#define v_first_lanes(n) ((mask)_bzhi_u32(~0u, n))
#define v_is_set(f) ((mask)_mm_test_epi8_mask(FLAG_BYTES(f), FLAG_BYTES(f)))
#define v_lanes(m) ((unsigned)(m))
#define v_max OP(max)
#define v_min OP(min)
#define v_fma OP(fmadd)
#define v_sqrt OP(sqrt)
#define v_ldexp(x, n, rounded) OP(scalef)(x, n)
#define v_load_bytes(p, bytes) ((vec)_mm512_maskz_loadu_epi8(_bzhi_u64(~0ull, bytes), p))
#define v_store_bytes(p, v, bytes) _mm512_mask_storeu_epi8(p, _bzhi_u64(~0ull, bytes), (__m512i)(v))

INLINE vec v_frexp(vec x, vec *exponent) {
    *exponent = OP(getexp)(x);
    return OP(getmant)(x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero);
}

#include "portable.h"
