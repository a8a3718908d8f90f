"""The public row functions, other than the losses."""

import operator

import numpy as np

cimport numpy as cnp
from libc.math cimport INFINITY, NAN, fma, frexp, isnan, ldexp, log
from libc.stdint cimport int64_t, uint64_t

from ._arrays cimport (
    Call, as_array, as_floats, as_number, attach, collect_axes, common_dtype, deliver, destination,
    filled_floats, mask_of, new_results, parse_axes, parse_axis, refuse_negative, run, start_call,
    type_of,
)
from ._batch cimport BIAS, EXTRA, MASK, OUT, RESULT, X, Y
from ._features cimport view_of
from ._isa cimport kernels_for
from ._ragged cimport Ragged, run_ragged
from ._scratch cimport Scratch, borrow
from ._selection cimport select_largest
from ._team cimport interruptible_for, team_size
from .kernels cimport (
    FS_BOOL, FS_ENTROPY, FS_ENTROPY_OF_PROBS, FS_F32, FS_F64, FS_KL, FS_KL_OF_PROBS, FS_LOG_PROBIT,
    FS_LOG_SOFTMAX, FS_LOG_SOFTMAX_BACKWARD, FS_LOG_SUM, FS_LOGSUMEXP, FS_PROBIT, FS_PROBIT_SCRATCH,
    FS_SIGNED_LOGSUMEXP, FS_SOFTMAX, FS_SOFTMAX_AND_LOGSUMEXP, FS_SOFTMAX_BACKWARD, ceil_div,
)
from .tuning cimport EVEN_TASKS, QUADRATURE_TIME

cnp.import_array()

include "logits.pxi"
include "softmax.pxi"
include "logsumexp.pxi"
include "top_k.pxi"
include "segments.pxi"
include "backward.pxi"
include "information.pxi"
include "probit.pxi"
