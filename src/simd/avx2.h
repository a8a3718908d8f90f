// AVX2 with FMA and F16C.
#define VECTOR_BYTES 32
#define REGISTERS 16
#include "vector.h"

#if FS_BITS == 32
#define OP(name) _mm256_##name##_ps
#define v_from_float16(h) _mm256_cvtph_ps((__m128i)(h))
#define v_to_float16(x) ((halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT))
#else
#define OP(name) _mm256_##name##_pd
#endif

#define v_max OP(max)
#define v_min OP(min)
#define v_fma OP(fmadd)
#define v_sqrt OP(sqrt)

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
INLINE void v_store_bytes(void *p, vec v, ptrdiff_t bytes) {
    if (bytes % 4 == 0)
        _mm256_maskstore_ps(p, first_bytes(bytes), (__m256)v);
    else
        __builtin_memcpy(p, &v, bytes);
}

#include "portable.h"
