// AVX2 with FMA and F16C.
#define VECTOR_BYTES 32
#define REGISTERS 16
#include "vector.h"

#if FS_BITS == 32
#define OP(name) _mm256_##name##_ps
#define v_lookup(table, index) _mm256_permutevar8x32_ps(table, (__m256i)(index))
#define WIDEN_FLAGS(f) _mm256_cvtepu8_epi32(_mm_cvtsi64_si128((long long)(f)))
#define v_widen_halves(h) ((float_bits)_mm256_cvtepu16_epi32((__m128i)(h)))
#define v_narrow_to_halves(w)                                                                      \
    ((halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)(w)),                                \
                              _mm256_extracti128_si256((__m256i)(w), 1)))
#define v_from_float16(h) _mm256_cvtph_ps((__m128i)(h))
#define v_to_float16(x) ((halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT))
#else
#define OP(name) _mm256_##name##_pd
#define WIDEN_FLAGS(f) _mm256_cvtepu8_epi64(_mm_cvtsi32_si128((int)(f)))
#endif

#define v_is_set(f) ((mask)((words)WIDEN_FLAGS(f) != 0))
#define v_max OP(max)
#define v_min OP(min)
#define v_fma OP(fmadd)
#define v_sqrt OP(sqrt)
#define v_lanes(m) OP(movemask)((vec)(m))

INLINE __m256i first_bytes(ptrdiff_t bytes) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(bytes),
                              _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
}

#define v_load_bytes v_load_bytes
INLINE vec v_load_bytes(const void *p, ptrdiff_t bytes) {
    if (bytes % 4 == 0)
        return (vec)_mm256_maskload_ps(p, first_bytes(bytes));
    vec v = {0};
    __builtin_memcpy(&v, p, bytes);
    return v;
}
// AMD's masked store takes as long as a dozen plain ones.
INLINE void v_store_bytes(void *p, vec v, ptrdiff_t bytes) {
    char *to = p;
    __m128i part = _mm256_castsi256_si128((__m256i)v);
    if (bytes & 32)
        _mm256_storeu_si256(p, (__m256i)v);
    if (bytes & 16) {
        _mm_storeu_si128(p, part);
        part = _mm256_extracti128_si256((__m256i)v, 1), to += 16;
    }
    UNROLLED (halvings, 4) {
        const int size = 8 >> halvings;
        if (bytes & size) {
            uint64_t low = _mm_cvtsi128_si64(part);
            __builtin_memcpy(to, &low, size);
            part = size == 8 ? _mm_srli_si128(part, 8) : _mm_srli_epi64(part, 8 * size), to += size;
        }
    }
}

#include "portable.h"
