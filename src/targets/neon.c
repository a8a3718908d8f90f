#ifdef __aarch64__
#include <arm_neon.h>
#define ISA neon
#define OPERATIONS "../simd/neon.h"
#include "../kernels/table.h"
#endif
