#define ISA portable
#define OPERATIONS "../simd/portable.h"
#include "../kernels/table.h"
