// Compiles every kernel for one ISA and float type, and lists them. The including file defines
// ISA, OPERATIONS (its header in simd/) and, if it needs CPU features, EACH_FEATURE. That one list
// is both what the compiler may use and what the CPU is asked for.
#include "../runtime/cpu.h"

#define PRAGMA(...) EXPANDED_PRAGMA(__VA_ARGS__)
#define EXPANDED_PRAGMA(...) _Pragma(#__VA_ARGS__)

#ifdef EACH_FEATURE
#define AND_CPU_HAS(feature) &&CPU_HAS_##feature
static bool supported(void) { return true EACH_FEATURE(AND_CPU_HAS); }
#else
static bool supported(void) { return true; }
#endif

#if defined(EACH_FEATURE) && defined(__clang__)
#define AND_NAME(feature) "," #feature
PRAGMA(clang attribute push(__attribute__((target("sse2" EACH_FEATURE(AND_NAME)))),
                            apply_to = function))
#elif defined(EACH_FEATURE)
#define AND_NAME(feature) , #feature
PRAGMA(GCC target("sse2" EACH_FEATURE(AND_NAME)))
#endif

#include OPERATIONS

#include "core/math.h"
#include "core/shuffle.h"
#include "core/copy.h"
#include "core/step.h"
#include "core/visit.h"
#include "core/sweep.h"
#include "core/per_row.h"
#include "core/bias.h"
#include "core/shift.h"
#include "core/stream.h"
#include "core/trim.h"
#include "linalg/pairs.h"
#include "linalg/product.h"
#include "linalg/sparse.h"
#include "linalg/algebra.h"
#include "rows/softmax.h"
#include "rows/argmax.h"
#include "rows/select.h"
#include "rows/backward.h"
#include "rows/loss.h"
#include "rows/entropy.h"
#include "rows/curvature.h"
#if FS_BITS == 64
#include "core/cap.h"
#include "rows/signed_logsumexp.h"
#include "rows/mass.h"
#include "rows/divergence.h"
#include "rows/quadrature.h"
#include "rows/probit.h"
#include "rows/probit_hessian.h"
#else
#include "linalg/sketch.h"
#endif

#if defined(EACH_FEATURE) && defined(__clang__)
#pragma clang attribute pop
#endif

#define LIST_OP(name) [FS_##name] = name##_OP,
#define TABLE(isa, bits) EXPANDED_TABLE(isa, bits)
#define EXPANDED_TABLE(isa, bits) fs_##isa##_##bits

const fs_kernels TABLE(ISA, FS_BITS) = {
    .supported = supported,
    .type = REAL_TYPE,
    .size = sizeof(real),
    .lanes = LANES,
#if FS_BITS == 64
    .ops = {FS_EACH_OP(LIST_OP) FS_EACH_FLOAT64_OP(LIST_OP)},
    .cap = cap,
    .probit_derivatives = probit_derivatives,
#else
    .ops = {FS_EACH_OP(LIST_OP)},
    .sketch_product = sketch_product,
    .sketch_moments = sketch_moments,
#endif
    .stream = stream_rows,
    .load_rows = load_rows,
    .sum_results = sum_results,
    .gather = gather,
    .scatter = scatter,
    .add_bias = add_bias,
    .choose_origins = choose_origins,
    .present_classes = present_classes,
    .fill_classes = fill_classes,
    .first_above = first_above,
    .raise_maxima = raise_maxima,
    .threshold_for = threshold_for,
    .product = product,
    .sparse_forward = sparse_forward,
    .sparse_backward = sparse_backward,
    .multiply = multiply,
    .add_scaled = add_scaled,
    .dot = dot,
    .cholesky = cholesky,
    .substitute = substitute,
    .magnitudes = magnitudes,
    .extremes = extremes,
    .exp = exp_array,
    .log = log_array,
};
