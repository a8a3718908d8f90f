// The ISAs of this build, best first.
#pragma once
#include "kernels.h"

typedef struct {
    const char *name;
    bool supported;
    const fs_kernels *kernels[2]; // by FS_F32 and FS_F64
} fs_target;

#define FS_TARGET(isa, condition)                                                                  \
    do {                                                                                           \
        extern const fs_kernels fs_##isa##_32, fs_##isa##_64;                                      \
        targets[count++] = (fs_target){#isa, condition, {&fs_##isa##_32, &fs_##isa##_64}};         \
    } while (0)

enum { FS_MAX_TARGETS = 3 };

static inline int fs_list_targets(fs_target *targets) {
    int count = 0;
#if defined(__x86_64__)
#define HAS __builtin_cpu_supports
    FS_TARGET(avx512, HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl"));
    FS_TARGET(avx2, HAS("avx2") && HAS("fma"));
#undef HAS
#elif defined(__aarch64__)
    FS_TARGET(neon, true);
#endif
    FS_TARGET(portable, true);
    return count;
}
