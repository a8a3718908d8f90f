"""Cross-entropy and its gradient."""

import operator

import numpy as np

from libc.float cimport DBL_MIN
from libc.math cimport INFINITY, isnan
from libc.stdint cimport INT32_MAX

from ._arrays cimport (
    as_array, as_number, attach, deliver, destination, filled_floats, mask_of,
    new_results, parse_axis, refuse_negative, run, start_call, type_of,
)
from ._batch cimport LABELS, OUT, RESULT, WEIGHTS, X, Y
from .kernels cimport (
    FS_F32, FS_F64, FS_I32, FS_I64, FS_LABEL_MASS, FS_LOSS, FS_LOSS_GRAD, FS_LOSS_OF_PROBS,
    FS_SOFT_LABEL_MASS, default_options,
)

cnp.import_array()


# Weights whose total is within this factor of 1 can be multiplied in float32 as they are.
cdef double ORDINARY_MASS = 2.0**64
# What class weights are divided by if they are all 0, or next to it.
cdef double LEAST_UNIT = 1e-300
# The normal range of float16, which is the narrowest type of a result.
cdef double HALF_TINY = 2.0**-14, HALF_MAX = 65504


class LabelError(ValueError, IndexError):
    """A class index is out of bounds. NumPy's users catch a ValueError, PyTorch's an IndexError."""

    __module__ = "fastsoftmax"


cdef inline bint is_ordinary(double weight) noexcept:
    return 1 / ORDINARY_MASS < weight < ORDINARY_MASS


cdef cnp.ndarray as_labels(object target, cnp.ndarray array, object ignore_index):
    """int32 or int64 labels. Masked ones are ignored."""
    mask = mask_of(target)
    if mask is not None:
        array = np.where(mask, array.dtype.type(0), array)
    if type_of(array) not in (FS_I32, FS_I64):
        with np.errstate(invalid="ignore"):
            labels = array.astype(np.int32 if array.itemsize < 4 else np.int64)
            wrong = np.extract(labels != array, array)
        if wrong.size:
            raise ValueError(f"target holds {wrong[0]}, which is not a class index")
        array = labels
    return array if mask is None else np.where(mask, np.int64(ignore_index), array)


cdef cnp.ndarray as_weights(object value, str name):
    cdef cnp.ndarray weights = filled_floats(value, name, 0).astype(np.float64, copy=False)
    if not cnp.PyArray_ISONESEGMENT(weights):
        weights = weights.copy()
    cdef const double *values = <double *>weights.data
    for i in range(cnp.PyArray_SIZE(weights)):
        if not 0 <= values[i] < INFINITY:
            raise ValueError(f"{name} holds {values[i]}; weights must be finite and not negative")
    return weights


cdef cnp.ndarray at_most_one(cnp.ndarray weights):
    """A float64 copy, scaled by a power of two so that the largest finite entry is just below 1."""
    if weights is None:
        return None
    weights = weights.astype(np.float64)
    largest = np.max(weights, initial=0, where=np.isfinite(weights))
    with np.errstate(under="ignore"):
        return np.asarray(np.ldexp(weights, -np.frexp(largest)[1]))


cdef bint fits_rows(cnp.ndarray array, cnp.ndarray logits, uint64_t class_axis) noexcept:
    if array.ndim != logits.ndim - 1:
        return False
    for i in range(array.ndim):
        if array.shape[i] != logits.shape[i if class_axis >> i > 1 else i + 1]:
            return False
    return True


cdef class Target:
    """The checked labels, weights and options of a loss. Of `logits`, only shape and type count."""

    def __cinit__(
        self, cnp.ndarray logits not None, target, axis, reduction, sample_weight,
        class_weight, ignore_index, label_smoothing, softcap, z_loss,
    ):
        if logits.ndim == 0:
            raise ValueError("logits must have a class axis, got a scalar")
        cdef uint64_t class_axis = parse_axis(axis, logits.ndim)
        cdef cnp.ndarray array = as_array(target, "target")
        cdef Py_ssize_t index = axis
        cdef double unit = 1
        self.set_options(
            logits.shape[index + logits.ndim if index < 0 else index],
            reduction, ignore_index, label_smoothing,
        )
        self.set_stabilisers(softcap, z_loss)
        if cnp.PyArray_SAMESHAPE(array, logits):
            self.soft = filled_floats(array if mask_of(target) is None else target, "target", 0)
        elif fits_rows(array, logits, class_axis):
            self.labels = as_labels(target, array, ignore_index)
            if self.options.classes > INT32_MAX:
                raise ValueError(f"logits has {self.options.classes} classes, over 2**31 - 1")
        else:
            raise ValueError(
                f"target has shape {np.shape(array)}; expected {row_shape(logits, axis)} for class "
                f"indices or {np.shape(logits)} for soft labels"
            )
        if sample_weight is not None:
            self.weights = as_weights(sample_weight, "sample_weight")
            if self.weights.ndim and not fits_rows(self.weights, logits, class_axis):
                raise ValueError(
                    f"sample_weight has shape {np.shape(self.weights)}; "
                    f"expected one weight per row, {row_shape(logits, axis)}"
                )
        self.wide = type_of(logits) == FS_F64
        if class_weight is not None:
            unit = self.set_class_weight(as_weights(class_weight, "class_weight").copy())
        mass = self.total_weight(class_axis)
        if not is_ordinary(mass):
            if reduction == "mean":  # which the scale of the weights does not change
                self.weights, self.soft = at_most_one(self.weights), at_most_one(self.soft)
                mass = self.total_weight(class_axis)
            self.wide |= mass > 0
        self.options.scale = unit if reduction != "mean" else 1 / mass if mass else 0
        self.has_weight = mass != 0
        if class_weight is not None and self.row_type() == FS_F32:
            with np.errstate(under="ignore"):
                self.class_weight = self.class_weight.astype(np.float32)
            self.options.class_weight = self.class_weight.data

    cdef set_options(self, Py_ssize_t classes, reduction, ignore_index, label_smoothing):
        if not isinstance(reduction, str) or reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
        self.reduces = reduction != "none"
        self.options = default_options()
        self.options.classes = self.options.class_total = classes
        try:
            self.options.ignore_index = operator.index(ignore_index)
        except (TypeError, OverflowError):
            raise TypeError(f"ignore_index must be an int64, got {ignore_index!r}") from None
        self.options.smoothing = as_number(label_smoothing, "label_smoothing")
        if not 0 <= self.options.smoothing <= 1:
            raise ValueError(f"label_smoothing must be from 0 to 1, got {label_smoothing!r}")

    cdef set_stabilisers(self, softcap, z_loss):
        if softcap is not None:
            if not 0 < as_number(softcap, "softcap") < INFINITY:
                raise ValueError(f"softcap must be positive and finite, or None, got {softcap!r}")
            self.options.cap = max(<double>softcap, DBL_MIN)  # The kernels see no subnormals.
        self.options.z_loss = as_number(z_loss, "z_loss")
        if not 0 <= self.options.z_loss < INFINITY:
            raise ValueError(f"z_loss must be finite and not negative, got {z_loss!r}")

    cdef int row_type(self) noexcept:
        """The type that the row kernel computes in."""
        cdef bint odd_z_loss = self.options.z_loss and not is_ordinary(self.options.z_loss)
        return FS_F64 if self.wide or self.options.cap or odd_z_loss else FS_F32

    def weigh_rows(self, factors):
        """Multiply each row's loss by a factor, of either sign."""
        weights = 1.0 if self.weights is None else self.weights
        with np.errstate(all="ignore"):
            self.weights = np.asarray(factors.astype(np.float64) * weights)

    cdef double set_class_weight(self, cnp.ndarray weights) except -1:
        """Divide them by their largest, so that their sum cannot overflow, and return it."""
        cdef double *values = <double *>weights.data
        cdef double unit = LEAST_UNIT, total = 0
        if weights.ndim != 1 or weights.shape[0] != self.options.classes:
            raise ValueError(
                f"class_weight has shape {np.shape(weights)}; "
                f"expected one weight per class, ({self.options.classes},)"
            )
        for j in range(self.options.classes):
            unit = max(unit, values[j])
        for j in range(self.options.classes):
            values[j] /= unit
            total += values[j]
            self.wide |= values[j] > 0 and not (is_ordinary(unit) and is_ordinary(values[j]))
        self.class_weight, self.options.class_total = weights, total
        self.options.class_weight = values if self.options.classes else NULL
        return unit

    cdef double total_weight(self, uint64_t class_axis) except? -1:
        """What a mean divides by. The same pass finds bad labels."""
        cdef Call call
        if self.soft is not None:
            start_call(&call, FS_SOFT_LABEL_MASS, FS_F64, self.soft, class_axis)
            attach(&call, X, self.soft, "target")
        else:
            start_call(&call, FS_LABEL_MASS, FS_F64, self.labels, 0)
        self.attach_rows(&call)
        call.batch.options.cap = 0  # These are not logits.
        run(&call)
        if isnan(call.batch.total) and self.soft is not None:
            refuse_negative(self.soft, "target")
        elif isnan(call.batch.total):
            labels, ignored, classes = self.labels, self.options.ignore_index, self.options.classes
            wrong = np.extract(((labels < 0) | (labels >= classes)) & (labels != ignored), labels)
            raise LabelError(
                f"target holds the label {wrong[0]}, which is out of bounds: with {classes} "
                f"classes, labels are from 0 to {classes - 1}, or ignore_index={ignored}"
            )
        return call.batch.total

    cdef attach_rows(self, Call *call):
        call.batch.options, call.batch.wants_total = self.options, True
        if self.labels is not None:
            attach(call, LABELS, self.labels, "target")
        if self.weights is not None:
            attach(call, WEIGHTS, self.weights, "sample_weight")


cpdef object rounded(double loss, dtype):
    """The loss as a scalar. Like the kernels, it may leave the type's range without an error."""
    if HALF_TINY < loss < HALF_MAX:
        return dtype.type(loss)
    with np.errstate(all="ignore"):
        return dtype.type(loss)


cdef tuple row_shape(logits, axis):
    return tuple(np.delete(logits.shape, axis).tolist())


cdef object evaluate(
    int op, cnp.ndarray logits, axis, Target target, cnp.ndarray gradient, cnp.dtype dtype
):
    cdef Call call
    cdef cnp.ndarray losses = None
    start_call(&call, op, target.row_type(), logits, parse_axis(axis, logits.ndim))
    target.attach_rows(&call)
    attach(&call, X, logits, "logits")
    if target.soft is not None:
        attach(&call, Y, target.soft, "target")
    if gradient is not None:
        attach(&call, OUT, gradient, "out")
    if not target.reduces:
        losses = new_results(&call, dtype, False)
        attach(&call, RESULT, losses, "loss")
        if target.options.classes == 0:
            losses.fill(0)
    run(&call)
    if op == FS_LOSS_OF_PROBS and isnan(call.batch.total):
        refuse_negative(logits, "with from_logits=False, logits")
    if losses is None:
        return rounded(call.batch.total, dtype)
    return losses[()] if losses.ndim == 0 else losses


def checked_loss(cnp.ndarray logits, axis, Target target, cnp.ndarray gradient, cnp.dtype dtype):
    """The loss in `dtype`, for callers that vouch for the arrays. It fills any `gradient`."""
    op = FS_LOSS if gradient is None else FS_LOSS_GRAD
    return evaluate(op, logits, axis, target, gradient, dtype)


def cross_entropy(
    logits, target, axis=-1, *, from_logits=True, reduction="mean", sample_weight=None,
    class_weight=None, ignore_index=-100, label_smoothing=0.0, softcap=None, z_loss=0.0,
):
    """Return the cross-entropy ``-sum(class_weight * y * log_softmax(logits))``.

    Parameters
    ----------
    logits : array_like
    target : array_like
        Class indices, shaped like `logits` without `axis`, or soft labels ``y``, shaped like
        `logits`. Soft labels are not normalised, and none may be negative.
    axis : int
        The class axis.
    from_logits : bool
        If False, `logits` holds probabilities or counts, which are normalised first.
    reduction : {"mean", "sum", "none"}
        The mean divides by the sum of the rows' weights: the sample weight times the label's
        class weight. With no weight left it is 0.
    sample_weight : array_like, optional
        One weight per row.
    class_weight : array_like, optional
        One weight per class.
    ignore_index : int
        Rows with this label count for nothing, whatever they hold.
    label_smoothing : float
        ``e`` from 0 to 1, which turns ``y`` into ``(1 - e) y + e sum(y) / classes``.
    softcap : float, optional
        ``c``, which turns each logit ``o`` into ``c * tanh(o / c)`` first. ``-inf`` stays absent.
    z_loss : float
        ``z``, which adds ``z * logsumexp(logits) ** 2`` to each row's loss, with the row's weight.

    Returns
    -------
    scalar or ndarray
        In the type of `logits`.

    Examples
    --------
    >>> cross_entropy([[0.0, 0.0], [9.0, 0.0]], [1, -100]).round(4)
    np.float64(0.6931)
    """
    cdef cnp.ndarray x = filled_floats(logits, "logits", -INFINITY if from_logits else 0)
    checked = Target.__new__(
        Target, x, target, axis, reduction, sample_weight, class_weight, ignore_index,
        label_smoothing, softcap, z_loss,
    )
    if not from_logits and (softcap is not None or z_loss):
        raise ValueError("softcap and z_loss apply to logits, and from_logits is False")
    return evaluate(FS_LOSS if from_logits else FS_LOSS_OF_PROBS, x, axis, checked, None, x.descr)


def cross_entropy_grad(
    logits, target, axis=-1, *, out=None, reduction="mean", sample_weight=None, class_weight=None,
    ignore_index=-100, label_smoothing=0.0, softcap=None, z_loss=0.0,
):
    """Return `cross_entropy` and its gradient with respect to the logits, in one pass.

    Parameters
    ----------
    logits, target, axis, reduction, sample_weight, class_weight, ignore_index, label_smoothing
        As in `cross_entropy`.
    softcap, z_loss
        Likewise. The gradient is for the logits before they are capped.
    out : ndarray, optional
        Receives the gradient. It may be `logits`.

    Returns
    -------
    loss : scalar or ndarray
    grad : ndarray
        Of the reduced loss; with ``reduction="none"``, of the sum of the rows' losses.

    Examples
    --------
    >>> loss, grad = cross_entropy_grad([[0.0, 0.0]], [1])
    >>> grad
    array([[ 0.5, -0.5]])
    """
    cdef cnp.ndarray x = filled_floats(logits, "logits", -INFINITY)
    cdef Target t = Target.__new__(
        Target, x, target, axis, reduction, sample_weight, class_weight, ignore_index,
        label_smoothing, softcap, z_loss,
    )
    written = destination(out, x, x.descr, (x, t.labels, t.soft, t.weights), 1)
    loss = evaluate(FS_LOSS_GRAD, x, axis, t, written, x.descr)
    return loss, deliver(written, out)
