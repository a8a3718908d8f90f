// Compiles every kernel for one ISA and float type, and lists them. The including file defines
// ISA, OPERATIONS (its header in simd/) and, where the compiler must be told, FEATURES.

#define PRAGMA(text) EXPANDED_PRAGMA(text)
#define EXPANDED_PRAGMA(text) _Pragma(#text)
#if defined(FEATURES) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(FEATURES))), apply_to = function))
#elif defined(FEATURES)
PRAGMA(GCC target(FEATURES))
#endif

#include OPERATIONS

#include "math.h"
#include "shuffle.h"
#include "copy.h"
#include "sweep.h"
#include "rows.h"
#include "softmax.h"
#include "backward.h"
#include "loss.h"
#include "entropy.h"
#include "curvature.h"
#if FS_BITS == 64
#include "quadrature.h"
#include "probit.h"
#endif
#include "product.h"
#include "sparse.h"
#include "algebra.h"

#if defined(FEATURES) && defined(__clang__)
#pragma clang attribute pop
#endif

#define TABLE(isa, bits) EXPANDED_TABLE(isa, bits)
#define EXPANDED_TABLE(isa, bits) fs_##isa##_##bits

const fs_kernels TABLE(ISA, FS_BITS) = {
    .type = REAL_TYPE,
    .size = sizeof(real),
    .lanes = LANES,
    .ops[FS_SOFTMAX] = SOFTMAX_OP,
    .ops[FS_LOG_SOFTMAX] = LOG_SOFTMAX_OP,
    .ops[FS_LOGSUMEXP] = LOGSUMEXP_OP,
    .ops[FS_SIGNED_LOGSUMEXP] = SIGNED_LOGSUMEXP_OP,
    .ops[FS_SOFTMAX_BACKWARD] = SOFTMAX_BACKWARD_OP,
    .ops[FS_LOG_SOFTMAX_BACKWARD] = LOG_SOFTMAX_BACKWARD_OP,
    .ops[FS_LABEL_MASS] = LABEL_MASS_OP,
    .ops[FS_SOFT_LABEL_MASS] = SOFT_LABEL_MASS_OP,
    .ops[FS_LOSS] = LOSS_OP,
    .ops[FS_LOSS_GRAD] = LOSS_GRAD_OP,
    .ops[FS_LOSS_OF_PROBS] = LOSS_OF_PROBS_OP,
    .ops[FS_ENTROPY] = ENTROPY_OP,
    .ops[FS_ENTROPY_OF_PROBS] = ENTROPY_OF_PROBS_OP,
    .ops[FS_CURVATURE_PRODUCT] = CURVATURE_PRODUCT_OP,
    .ops[FS_CURVATURE_DIAGONAL] = CURVATURE_DIAGONAL_OP,
    .ops[FS_WEIGH] = WEIGH_OP,
    .ops[FS_SQUARES_GRAD] = SQUARES_GRAD_OP,
#if FS_BITS == 64
    .ops[FS_KL] = KL_OP,
    .ops[FS_KL_OF_PROBS] = KL_OF_PROBS_OP,
    .ops[FS_PROBIT] = PROBIT_OP(probit_sweep),
    .ops[FS_LOG_PROBIT] = PROBIT_OP(log_probit_sweep),
    .ops[FS_PROBIT_GRAD] = PROBIT_OP(probit_gradient_sweep),
    .ops[FS_PROBIT_CURVATURE] = PROBIT_OP(probit_curvature_sweep),
#endif
    .load_rows = load_rows,
    .sum_results = sum_results,
    .gather = gather,
    .scatter = scatter,
    .product = product,
    .sparse_forward = sparse_forward,
    .sparse_backward = sparse_backward,
    .multiply = multiply,
    .add_scaled = add_scaled,
    .dot = dot,
    .cholesky = cholesky,
    .substitute = substitute,
    .largest = largest,
    .exp = exp_array,
    .log = log_array,
};
