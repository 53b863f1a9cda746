"""`copy` and `explain`: from any kind of array to the engine's views."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uintptr_t

from restride._buffer cimport NDBuffer
from restride._engine cimport copy_views, explain_views
from restride._view cimport HOST, MAX_RANK, View

import sys

import numpy

from restride import _cupy
from restride._dtypes import object_dtype_error, same_dtype

cdef object ndarray = numpy.ndarray


def copy(dst, src, *, stream=None, blocking=None):
    """Copy `src`, broadcast to the shape of `dst`, into `dst`.

    Both are NumPy arrays, CuPy arrays or NDBuffers, of one dtype and on one device, in any two
    layouts. If they overlap, the result is as if `src` had been read in full first. When an
    exception is raised over the arguments, nothing has been written.

    On a GPU the copy is queued on `stream`, and waited for only if `blocking` is true. The default
    is CuPy's current stream; with NDBuffers alone there is no default. The CPU ignores both.
    """
    cdef View dst_view, src_view
    dtype = read_pair(dst, src, &dst_view, &src_view)
    if stream is None and dst_view.device != HOST and (_cupy.is_array(dst) or _cupy.is_array(src)):
        stream = _cupy.current_stream(dst_view.device)
    copy_views(&dst_view, &src_view, dtype, stream, blocking, None, None, owner_of(dst))


def explain(dst, src):
    """Return the plan that `copy(dst, src)` would follow, and copy nothing.

    The result is for printing. Its fields and its text may change in any release.
    """
    cdef View dst_view, src_view
    dtype = read_pair(dst, src, &dst_view, &src_view)
    return explain_views(&dst_view, &src_view, dtype, owner_of(dst))


def check_array(array, str name):
    """Raise unless `copy` takes this as a source."""
    cdef View view
    read_array(array, name, &view, NULL)


cdef object owner_of(array):
    return (<NDBuffer>array)._owner if isinstance(array, NDBuffer) else array


# Returns the common numpy.dtype, or None for an opaque one.
cdef object read_pair(dst, src, View* dst_view, View* src_view):
    cdef bint readonly = False
    dtype = read_array(dst, "dst", dst_view, &readonly)
    src_dtype = read_array(src, "src", src_view, NULL)
    if dst_view.itemsize != src_view.itemsize or not (
        dtype is src_dtype or same_dtype(dtype, src_dtype)
    ):
        raise ValueError(
            f"cannot copy dtype {src_dtype} (itemsize {src_view.itemsize}) into {dtype} (itemsize "
            f"{dst_view.itemsize}): a copy never converts, so cast the source with astype() "
            "first, or view() it to keep its bits"
        )
    if readonly:
        raise ValueError(
            "the destination is read-only: copy into a writable array, or let "
            "restride.contiguous make one"
        )
    return None if type(dtype) is str else dtype


# Returns the dtype.
cdef object read_array(array, str name, View* view, bint* readonly):
    if isinstance(array, NDBuffer):
        (<NDBuffer>array).to_view(view)
        if readonly != NULL:
            readonly[0] = (<NDBuffer>array)._readonly
        return (<NDBuffer>array)._dtype
    if type(array) is ndarray:
        return read_ndarray(array, view, readonly)
    if issubclass(type(array), ndarray):
        if isinstance(array, getattr(sys.modules.get("numpy.ma"), "MaskedArray", ())):
            raise TypeError(
                f"{name} is a masked array, whose mask a copy would lose: pass its .data and its "
                ".mask one at a time"
            )
        # A subclass may override any attribute.
        return read_ndarray(ndarray.view(array, type=ndarray), view, readonly)
    if _cupy.is_array(array):
        return read_cupy_array(array, view)
    raise TypeError(
        f"{name} must be a NumPy array, a CuPy array or an NDBuffer, not {type(array).__name__}: "
        "convert it with numpy.asarray or cupy.asarray"
    )


cdef object read_ndarray(array, View* view, bint* readonly):
    cdef Py_buffer buffer
    dtype = array.dtype
    if dtype.hasobject:
        raise object_dtype_error(dtype)
    # Asked for no format, NumPy exports every dtype. It has no more axes than a view holds.
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    view.address = <uintptr_t>buffer.buf
    view.device = HOST
    view.ndim = buffer.ndim
    view.itemsize = buffer.itemsize
    for axis in range(buffer.ndim):
        view.shape[axis] = buffer.shape[axis]
        view.strides[axis] = buffer.strides[axis]
    if readonly != NULL:
        readonly[0] = buffer.readonly
    PyBuffer_Release(&buffer)
    return dtype


cdef object read_cupy_array(array, View* view):
    cdef tuple shape = array.shape, strides = array.strides
    if len(shape) > MAX_RANK:
        raise ValueError(f"an array may have {MAX_RANK} axes, not {len(shape)}: squeeze it first")
    dtype = array.dtype
    view.address = array.data.ptr
    view.device = array.data.device_id
    view.ndim = len(shape)
    view.itemsize = dtype.itemsize
    for axis in range(view.ndim):
        view.shape[axis] = shape[axis]
        view.strides[axis] = strides[axis]
    return dtype
