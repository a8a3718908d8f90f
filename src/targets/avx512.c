#ifdef __x86_64__
#include <immintrin.h>
#define ISA avx512
#define FEATURES "avx512f,avx512dq,avx512bw,avx512vl,avx2,fma,f16c,bmi2"
#define OPERATIONS "../simd/avx512.h"
#include "../kernels/table.h"
#endif
