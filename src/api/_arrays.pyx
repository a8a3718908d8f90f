"""From what users pass to a checked batch. NumPy's C API keeps tiny calls cheap."""

import numpy as np

from ._data.frames import frame_to_array, is_frame

from cpython.object cimport PyTypeObject
from cpython.ref cimport Py_INCREF, PyObject
from libc.stdlib cimport llabs
from libc.string cimport memcmp, memset

from ._batch cimport MASK, add_axis, run_batch, start_batch
from ._isa cimport kernels_for
from .kernels cimport FS_BF16, FS_BOOL, FS_F16, FS_F32, FS_F64, FS_I32, FS_I64
from .tuning cimport HUGE_PAGES_BYTES, KEEPS_THE_GIL

cnp.import_array()

cdef extern from "runtime/platform.h":
    void fs_prefer_huge_pages(char *memory, size_t size)

cdef extern from "Python.h":
    Py_ssize_t PyNumber_AsSsize_t(object, PyObject *) except? -1

cdef extern from "numpy/arrayobject.h":
    PyTypeObject PyArray_Type
    # These steal the reference to the dtype.
    cnp.ndarray PyArray_NewFromDescr(
        PyTypeObject *, cnp.dtype, int, cnp.npy_intp *, cnp.npy_intp *, void *, int, PyObject *
    )
    cnp.ndarray PyArray_NewLikeArray(cnp.ndarray, cnp.NPY_ORDER, cnp.dtype, int)
    cnp.ndarray PyArray_Empty(int, cnp.npy_intp *, cnp.dtype, int)


cdef int type_of(cnp.ndarray array) except -2:
    """The kernels' code for the array's type, or -1."""
    cdef int number = cnp.PyArray_TYPE(array)
    if number == cnp.NPY_FLOAT32:
        return FS_F32
    if number == cnp.NPY_FLOAT64:
        return FS_F64
    if number == cnp.NPY_FLOAT16:
        return FS_F16
    if number == cnp.NPY_BOOL:
        return FS_BOOL
    if cnp.PyTypeNum_ISSIGNED(number) and cnp.PyArray_ITEMSIZE(array) >= 4:
        return FS_I64 if cnp.PyArray_ITEMSIZE(array) == 8 else FS_I32
    if cnp.PyTypeNum_ISUSERDEF(number) and array.dtype.type.__name__ == "bfloat16":
        return FS_BF16
    return -1


cdef inline bint is_native(cnp.ndarray array) noexcept:
    return cnp.PyArray_ISALIGNED(array) and cnp.PyArray_ISNOTSWAPPED(array)


cdef cnp.ndarray as_array(object value, str name):
    """An aligned, native array of bools, ints or supported floats."""
    cdef cnp.ndarray array
    if cnp.PyArray_CheckExact(value):
        array = <cnp.ndarray>value
    else:
        if is_frame(value):
            value = frame_to_array(value, name)
        try:
            array = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None
    if type_of(array) < 0 and not cnp.PyArray_ISINTEGER(array):
        raise TypeError(
            f"{name} has dtype {array.dtype} (from {type(value).__name__}); expected a dense array "
            "of float16, bfloat16, float32, float64, integers or bools"
        )
    return array if is_native(array) else array.astype(array.dtype.newbyteorder("="))


cdef cnp.ndarray as_floats(object value, str name):
    cdef cnp.ndarray array = as_array(value, name)
    return array if 0 <= type_of(array) <= FS_BF16 else array.astype(np.float64)


cdef object mask_of(object value):
    """The mask of a masked array, or None."""
    if cnp.PyArray_CheckExact(value) or not cnp.PyArray_Check(value):
        return None
    mask = np.ma.getmask(value)
    return None if mask is np.ma.nomask else mask


cdef cnp.ndarray filled_floats(object value, str name, double fill):
    """Like as_floats, with `fill` in place of masked entries."""
    cdef cnp.ndarray array = as_floats(value, name)
    mask = mask_of(value)
    return array if mask is None else np.where(mask, array.dtype.type(fill), array)


cdef double as_number(object value, str name) except? -1:
    try:
        return value
    except TypeError:
        raise TypeError(f"{name} must be a real number, got {value!r}") from None


cdef int refuse_negative(cnp.ndarray array, str name) except -1:
    """The kernels turn a negative probability or weight into NaN. This names it afterwards."""
    with np.errstate(invalid="ignore"):
        negative = np.extract(array < 0, array)
    if negative.size:
        raise ValueError(f"{name} holds {negative[0]}; it must not be negative")
    return 0


cdef cnp.dtype common_dtype(cnp.dtype a, cnp.dtype b):
    if a.type_num == b.type_num:
        return a
    cdef int wide = cnp.NPY_FLOAT64
    return np.dtype(np.float64 if wide in (a.type_num, b.type_num) else np.float32)


cdef uint64_t parse_axes(object axis, int ndim) except? 0:
    """One bit for each axis."""
    cdef uint64_t bits = 0, bit
    if axis is None:
        return ~bits
    if not isinstance(axis, tuple):
        return parse_axis(axis, ndim)
    for item in axis:
        bit = parse_axis(item, ndim)
        if bits & bit:
            raise ValueError(f"axis={axis} names an axis twice")
        bits |= bit
    return bits


cdef uint64_t parse_axis(object axis, int ndim) except 0:
    if type(axis) is not int and (isinstance(axis, bool) or not hasattr(axis, "__index__")):
        raise TypeError(f"axis must be an int, got {axis!r}")
    cdef Py_ssize_t index = PyNumber_AsSsize_t(axis, NULL)
    if not -max(ndim, 1) <= index < max(ndim, 1):  # as in NumPy, a scalar counts as one entry
        raise np.exceptions.AxisError(axis, ndim)
    return <uint64_t>1 << (index + max(ndim, 1) if index < 0 else index)


cdef void start_call(Call *call, int op, int type, cnp.ndarray x, uint64_t class_axes) noexcept:
    """Begin a call that has x's shape and computes in `type`."""
    start_batch(&call.batch, kernels_for(type), op)
    call.ndim, call.class_axes = cnp.PyArray_NDIM(x), class_axes
    memset(call.axes, 0, call.ndim * sizeof(Axis))
    for i in range(call.ndim):
        call.axes[i].size = cnp.PyArray_DIM(x, i)


cdef int attach(Call *call, int operand, cnp.ndarray array, str name) except -1:
    """Broadcast the array to the call's shape. One entry per row may leave out the class axes.

    The caller keeps the array alive.
    """
    cdef int own = cnp.PyArray_NDIM(array) - 1
    cdef bint rows_only = operand > MASK and own + 1 < call.ndim
    for i in range(call.ndim - 1, -1, -1):
        if own < 0 or rows_only and call.class_axes >> i & 1:
            continue
        if cnp.PyArray_DIM(array, own) != 1:
            if cnp.PyArray_DIM(array, own) != call.axes[i].size:
                break
            call.axes[i].strides[operand] = cnp.PyArray_STRIDE(array, own)
        own -= 1
    if own >= 0:
        shape = tuple([call.axes[i].size for i in range(call.ndim)])
        raise ValueError(f"{name} has shape {np.shape(array)}, which does not broadcast to {shape}")
    call.batch.data[operand] = cnp.PyArray_BYTES(array)
    call.batch.types[operand] = type_of(array)
    return 0


cdef cnp.ndarray new_results(Call *call, cnp.dtype dtype, bint keepdims):
    """An empty array with one entry per row."""
    cdef cnp.npy_intp shape[<int>MAX_AXES]
    cdef int ndim = 0
    for i in range(call.ndim):
        if keepdims or not call.class_axes >> i & 1:
            shape[ndim] = 1 if call.class_axes >> i & 1 else call.axes[i].size
            ndim += 1
    Py_INCREF(dtype)
    return PyArray_Empty(ndim, shape, dtype, 0)


cdef (char *, char *) bounds(cnp.ndarray a) noexcept:
    cdef char *low = cnp.PyArray_BYTES(a)
    cdef char *high = low + cnp.PyArray_ITEMSIZE(a)
    for i in range(cnp.PyArray_NDIM(a)):
        reach = max(cnp.PyArray_DIM(a, i) - 1, 0) * cnp.PyArray_STRIDE(a, i)
        low, high = low + min(reach, 0), high + max(reach, 0)
    return low, high


cdef bint overlap(cnp.ndarray a, cnp.ndarray b) noexcept:
    a_low, a_high = bounds(a)
    b_low, b_high = bounds(b)
    return a_low < b_high and b_low < a_high


cdef bint same_cells(cnp.ndarray a, cnp.ndarray b) noexcept:
    return (
        cnp.PyArray_BYTES(a) == cnp.PyArray_BYTES(b)
        and cnp.PyArray_TYPE(a) == cnp.PyArray_TYPE(b)
        and cnp.PyArray_SAMESHAPE(a, b)
        and not (a.ndim and memcmp(a.strides, b.strides, a.ndim * sizeof(cnp.npy_intp)))
    )


cdef bint overlaps_itself(cnp.ndarray a) noexcept:
    """Whether some axis fails to step over all the axes inside it."""
    if cnp.PyArray_ISONESEGMENT(a):
        return False
    for i in range(a.ndim):
        inside = cnp.PyArray_ITEMSIZE(a)
        for j in range(a.ndim):
            if j != i and llabs(a.strides[j]) <= llabs(a.strides[i]):
                inside += (a.shape[j] - 1) * llabs(a.strides[j])
        if a.shape[i] > 1 and llabs(a.strides[i]) < inside:
            return True
    return False


cdef cnp.ndarray destination(object out, cnp.ndarray like, cnp.dtype dtype, tuple inputs, int own):
    """Where the kernel writes: `out`, or a new array if there is none or it cannot be used as is.

    `out` may coincide with the first `own` of the inputs.
    """
    cdef cnp.ndarray array
    cdef bint usable = out is not None
    if usable:
        if not cnp.PyArray_Check(out):
            raise TypeError(f"out must be a NumPy array, got {type(out).__name__}")
        array = <cnp.ndarray>out
        if cnp.PyArray_TYPE(array) != dtype.type_num:
            raise TypeError(f"out has dtype {array.dtype}; the result is {dtype}")
        if not cnp.PyArray_SAMESHAPE(array, like):
            raise ValueError(f"out has shape {np.shape(out)}; the result is {np.shape(like)}")
        if not cnp.PyArray_ISWRITEABLE(array):
            raise ValueError("out is read-only; pass a writeable array")
        if overlaps_itself(array):
            raise ValueError(f"out has strides {out.strides}, so its entries may share memory")
        usable = is_native(array)
        for i in range(len(inputs)):
            if inputs[i] is not None and overlap(array, <cnp.ndarray>inputs[i]):
                usable &= i < own and same_cells(array, <cnp.ndarray>inputs[i])
        if usable:
            return array
    Py_INCREF(dtype)
    return PyArray_NewLikeArray(like, cnp.NPY_KEEPORDER, dtype, 0)


cdef object deliver(cnp.ndarray written, object out):
    if out is None:
        return written
    if out is not written:
        cnp.PyArray_CopyInto(out, written)
    return out


cdef Py_ssize_t collect_axes(Call *call) noexcept:
    """Hand the axes to the batch, once all the arrays are attached. Returns their volume."""
    cdef Batch *batch = &call.batch
    cdef Py_ssize_t size = 1
    for i in range(call.ndim):
        add_axis(&batch.classes if call.class_axes >> i & 1 else &batch.rows, &call.axes[i])
        size *= call.axes[i].size
    return size


cdef int run(Call *call) except -1:
    cdef Batch *batch = &call.batch
    cdef bint done
    if collect_axes(call) * batch.op.cost < KEEPS_THE_GIL:
        done = run_batch(batch)
    else:
        with nogil:
            done = run_batch(batch)
    if not done:
        raise MemoryError("no memory for the kernel's buffers")
    return 0


def array_at(owner, size_t address, shape, steps, cnp.dtype dtype, bint is_new):
    """A view of another library's memory, which keeps its owner alive. Steps count entries."""
    cdef cnp.npy_intp sizes[<int>MAX_AXES]
    cdef cnp.npy_intp strides[<int>MAX_AXES]
    cdef int ndim = len(shape)
    if ndim > MAX_AXES:
        raise ValueError(f"an array has {ndim} axes, and at most {MAX_AXES} are supported")
    for i in range(ndim):
        sizes[i], strides[i] = shape[i], <cnp.npy_intp>steps[i] * dtype.itemsize
    Py_INCREF(dtype)
    cdef cnp.ndarray array = PyArray_NewFromDescr(
        &PyArray_Type, dtype, ndim, sizes, strides, <void *>address, cnp.NPY_ARRAY_WRITEABLE, NULL
    )
    cnp.set_array_base(array, owner)
    if is_new and cnp.PyArray_NBYTES(array) >= HUGE_PAGES_BYTES:
        fs_prefer_huge_pages(array.data, cnp.PyArray_NBYTES(array))
    return array


def floats(value, str name, double fill):
    """An aligned array of a float type that the kernels read, with masked entries filled."""
    return filled_floats(value, name, fill)
