// Advanced SIMD on 64-bit Arm.
#define VECTOR_BYTES 16
#define REGISTERS 32
#include "vector.h"

#if FS_BITS == 32
#define OP(name) name##_f32
#define v_from_float16(h) vcvt_f32_f16((float16x4_t)(h))
#define v_to_float16(x) ((halves)vcvt_f16_f32(x))
#else
#define OP(name) name##_f64
#endif

#define v_max OP(vmaxq)
#define v_min OP(vminq)
#define v_fma(a, b, c) OP(vfmaq)(c, a, b)
#define v_sqrt OP(vsqrtq)

#include "portable.h"
