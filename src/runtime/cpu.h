// One test for each CPU feature that a target may name.
#pragma once
#include <stdbool.h>

#ifdef __x86_64__
#include <cpuid.h>

// Clang's __builtin_cpu_supports knows this feature only from version 19.
static inline bool cpu_has_f16c(void) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && ecx & bit_F16C;
}

#define CPU_HAS_f16c cpu_has_f16c()
#define CPU_HAS_popcnt __builtin_cpu_supports("popcnt")
#define CPU_HAS_fma __builtin_cpu_supports("fma")
#define CPU_HAS_bmi2 __builtin_cpu_supports("bmi2")
#define CPU_HAS_avx2 __builtin_cpu_supports("avx2")
#define CPU_HAS_avx512f __builtin_cpu_supports("avx512f")
#define CPU_HAS_avx512dq __builtin_cpu_supports("avx512dq")
#define CPU_HAS_avx512bw __builtin_cpu_supports("avx512bw")
#define CPU_HAS_avx512vl __builtin_cpu_supports("avx512vl")
#define CPU_HAS_avx512bf16 __builtin_cpu_supports("avx512bf16")
#endif
