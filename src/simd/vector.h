// Vector types for one register width (VECTOR_BYTES) and one float type (FS_BITS).
// Arithmetic uses the operators that GCC and Clang give to such types.
#pragma once
#include "../kernels/kernels.h"

#define INLINE static inline __attribute__((always_inline))
#define APART static __attribute__((noinline))
#if defined(__SANITIZE_ADDRESS__) // which would take far too long to compile
#define UNROLL
#elif defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed" // unrolling is only a request
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif
#define UNROLLED(i, n) UNROLL for (int i = 0, i##_end = (n); i < i##_end; i++)
// Runs the statement with `name` as a compile-time constant equal to `value`, in 1..most.
#define WITH_CONSTANT(name, value, most, ...)                                                      \
    switch (value) {                                                                               \
        FOUR_CASES(name, 0, most, __VA_ARGS__)                                                     \
        FOUR_CASES(name, 4, most, __VA_ARGS__)                                                     \
        FOUR_CASES(name, 8, most, __VA_ARGS__) FOUR_CASES(name, 12, most, __VA_ARGS__)             \
    }
#define FOUR_CASES(name, k, ...)                                                                   \
    ONE_CASE(name, k + 1, __VA_ARGS__)                                                             \
    ONE_CASE(name, k + 2, __VA_ARGS__)                                                             \
    ONE_CASE(name, k + 3, __VA_ARGS__) ONE_CASE(name, k + 4, __VA_ARGS__)
#define ONE_CASE(name, k, most, ...)                                                               \
    case k:                                                                                        \
        if (k <= most) {                                                                           \
            const int name = k;                                                                    \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        break;

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define INF ((real)__builtin_inf())
#define NOT_A_NUMBER ((real)__builtin_nan(""))

#if FS_BITS == 32
typedef float real;
typedef uint32_t word;
#define REAL_TYPE FS_F32
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127
#define REAL_MIN __FLT_MIN__
#define REAL_MAX __FLT_MAX__
#define REAL_EPSILON __FLT_EPSILON__
#else
typedef double real;
typedef uint64_t word;
#define REAL_TYPE FS_F64
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023
#define REAL_MIN __DBL_MIN__
#define REAL_MAX __DBL_MAX__
#define REAL_EPSILON __DBL_EPSILON__
#endif

#define LANES (VECTOR_BYTES * 8 / FS_BITS)
#define SIZE ((ptrdiff_t)sizeof(real))
typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef word words __attribute__((vector_size(VECTOR_BYTES)));
// As many lanes as `vec`, of other types.
typedef double doubles __attribute__((vector_size(LANES * 8)));
typedef float floats __attribute__((vector_size(LANES * 4)));
typedef uint32_t float_bits __attribute__((vector_size(LANES * 4)));
typedef uint16_t halves __attribute__((vector_size(LANES * 2)));
typedef uint8_t flags __attribute__((vector_size(LANES)));

#define FOUR_LANES(f, i) f(i), f(i + 1), f(i + 2), f(i + 3)
#if LANES == 2
#define EACH_LANE(f) f(0), f(1)
#elif LANES == 4
#define EACH_LANE(f) FOUR_LANES(f, 0)
#elif LANES == 8
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4)
#else
#define EACH_LANE(f) FOUR_LANES(f, 0), FOUR_LANES(f, 4), FOUR_LANES(f, 8), FOUR_LANES(f, 12)
#endif

// Lane i of the result is lane index(i) of a followed by b.
#ifdef __clang__
#define SHUFFLE(a, b, index) __builtin_shufflevector(a, b, EACH_LANE(index))
#else
#define SHUFFLE(a, b, index) __builtin_shuffle(a, b, (words){EACH_LANE(index)})
#endif

#define LANE_NUMBERS ((words){EACH_LANE()})
#define LANE_PLACES ((vec){EACH_LANE()})

INLINE vec splat(real x) { return x - (vec){0}; }
