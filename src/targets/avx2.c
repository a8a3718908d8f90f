#ifdef __x86_64__
#include <immintrin.h>
#define ISA avx2
#define FEATURES "avx2,fma,f16c"
#define OPERATIONS "../simd/avx2.h"
#include "../kernels/table.h"
#endif
