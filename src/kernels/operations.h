// The one list of row operations. An entry NAME gives the id FS_NAME, and takes its stages from the
// macro NAME_OP in rows/. Cython declares the ids that it uses in kernels.pxd.
#pragma once

// clang-format off
#define FS_EACH_OP(X) \
    X(SOFTMAX) X(LOG_SOFTMAX) X(LOGSUMEXP) X(ARGMAX) \
    X(SOFTMAX_AND_LOGSUMEXP) X(LOG_SUM) X(SOFTMAX_BACKWARD) X(LOG_SOFTMAX_BACKWARD) \
    X(LOSS) X(LOSS_GRAD) X(LOSS_OF_PROBS) \
    X(ENTROPY) X(ENTROPY_OF_PROBS) \
    X(CURVATURE_PRODUCT) X(CURVATURE_DIAGONAL) X(WEIGH) X(SQUARES_GRAD)

// These are compiled in float64 alone, and convert other arrays as they read them.
#define FS_EACH_FLOAT64_OP(X) \
    X(SIGNED_LOGSUMEXP) X(LABEL_MASS) X(SOFT_LABEL_MASS) X(KL) X(KL_OF_PROBS) \
    X(PROBIT) X(LOG_PROBIT) X(PROBIT_GRAD) X(PROBIT_CURVATURE)
// clang-format on

#define FS_OP_ID(name) FS_##name,
enum fs_op_id { FS_EACH_OP(FS_OP_ID) FS_EACH_FLOAT64_OP(FS_OP_ID) FS_OPS };

#define FS_OP_NAME(name) #name,
static inline const char *fs_op_name(int id) {
    static const char *const names[] = {FS_EACH_OP(FS_OP_NAME) FS_EACH_FLOAT64_OP(FS_OP_NAME)};
    return names[id];
}
