# cython: auto_pickle=False
"""Makes the array that a function returns, of the same kind as the one it was given."""

cimport cython
from cpython.object cimport Py_TYPE, PyObject
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uintptr_t

from restride._base.arguments cimport as_tuple
from restride._base.numpy_abi cimport (
    PyArray_Descr, PyArray_NewFromDescr, import_numpy, is_ndarray, is_plain_ndarray, npy_intp,
)
from restride._base.view cimport HOST, MAX_RANK
from restride._buffer.adopt cimport describe
from restride._buffer.buffer cimport allocated
from restride._buffer.ledger cimport Ledger
from restride._buffer.order cimport stream_for
from restride._buffer.plain_tensors cimport read_settled_tensor
from restride._buffer.torch_facts cimport address_of, ask, new_tensor, torch_tensor
from restride._engine.allocation cimport read_device
from restride._layout.geometry cimport Geometry, append, begin, read_order
from restride._layout.transforms cimport set_strides_in_order

from restride._exchange import torch_tensors

import_numpy()

cdef object TORCH = torch_tensors, torch_dtype = torch_tensors.torch_dtype


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Result:
    cdef object blocking(self, object wanted):
        return wanted if self.taker is None else True

    cdef object finish(self):
        return self.array if self.taker is None else self.taker.finish(self.array)


cdef object describe_model(Operand* source, object model, object device, object stream):
    storage = None
    if device is stream is None and not is_plain_ndarray(model):
        storage = read_settled_tensor(source, model)
    return describe(source, model, "x", stream) if storage is None else storage


cdef Result new_like(
    Operand* dst, object model, const Operand* source, Draft* layout, object dtype, object device,
    object stream
):
    cdef Result result = Result.__new__(Result)
    cdef int place = target_device(device, source)
    cdef bint is_source_type = <PyObject*>dtype == source.dtype
    layout.itemsize = source.view.itemsize if is_source_type else dtype.itemsize
    adapter = None if source.adapter == NULL else <object>source.adapter
    array = None
    if is_ndarray(model):
        if place == HOST:
            array = new_ndarray(model, layout, dtype)
    elif adapter is not None:
        shape, strides = as_tuple(layout.shape, layout.ndim), as_tuple(layout.strides, layout.ndim)
        if type(model) is torch_tensor and place == source.view.device:
            kind = model.dtype if is_source_type else torch_dtype(dtype)
            array = new_tensor(model, shape, strides, kind, place)
        else:
            array = adapter.empty(
                model, shape, strides, None if is_source_type else dtype,
                None if place == source.view.device else place
            )
        if array is None:
            result.taker = adapter

    # The source's stream serves, unless the result has one or is on another GPU.
    fallback = stream_for(source, stream) if place in (HOST, source.view.device) else stream
    if fallback is None and device is not None:
        fallback = 0
    if array is None:
        # Host memory is not ordered by any stream.
        array = allocated(layout, dtype, place, None if place == HOST else fallback, None, None)
        if stream is None and hasattr(array.data, "forget_stream"):
            array.data.forget_stream()  # It is the source's, and may go with the source.
    if adapter is TORCH and place == HOST:
        describe_new_tensor(dst, array, layout, dtype, place)
    elif adapter is TORCH and place == source.view.device and source.ledger == NULL:
        describe_new_tensor(dst, array, layout, dtype, place)
        fallback = 0  # A tensor goes without a ledger only while the default stream is current.
    else:
        result.adopted = describe(dst, array, "the result", fallback)
        if is_ndarray(array) and not is_plain_ndarray(array):
            set_axes(dst, layout)  # A subclass may have changed them, as numpy.matrix does.
        if dst.is_foreign and dst.ledger != NULL:
            (<Ledger>dst.ledger).guard = None  # Nobody has seen its old values.
    stream = stream_for(dst, stream)
    result.array, result.stream = array, fallback if stream is None else stream
    return result


cdef object new_ndarray(object model, const Draft* layout, object dtype):
    cdef npy_intp shape[MAX_RANK]
    cdef npy_intp strides[MAX_RANK]
    cdef int axis
    for axis in range(layout.ndim):
        shape[axis] = layout.shape[axis]
        # If this wraps round, NumPy refuses the size.
        strides[axis] = <size_t>layout.strides[axis] * <size_t>layout.itemsize
    Py_INCREF(dtype)  # NumPy takes the reference
    return PyArray_NewFromDescr(
        Py_TYPE(model), <PyArray_Descr*>dtype, layout.ndim, shape, strides, NULL, 0,
        <PyObject*>model
    )


# A new tensor needs none of the checks that make `describe` cost half as much as allocating it.
cdef int describe_new_tensor(
    Operand* dst, tensor, const Draft* layout, dtype, int device
) except -1:
    dst.adopted, dst.owner = <PyObject*>tensor, <PyObject*>(tensor if device == HOST else None)
    dst.dtype, dst.adapter = <PyObject*>dtype, <PyObject*>TORCH
    dst.ledger = NULL
    dst.readonly = dst.is_foreign = False
    dst.view.address, dst.view.device = <uintptr_t>ask(address_of, tensor), device
    set_axes(dst, layout)
    return 0


cdef inline void set_axes(Operand* dst, const Draft* layout) noexcept:
    cdef int axis
    dst.view.ndim, dst.view.itemsize = layout.ndim, layout.itemsize
    for axis in range(layout.ndim):
        dst.view.shape[axis] = layout.shape[axis]
        dst.view.strides[axis] = layout.strides[axis] * layout.itemsize


cdef int target_device(object device, const Operand* source) except -2:
    if device is None:
        return source.view.device
    if not isinstance(device, (str, int)):
        from restride._exchange.devices import device_id_of
        device = device_id_of(device)
    return read_device(device)


cdef int read_axes(object order, const Operand* source, int* axes) except -1:
    cdef Geometry kept
    kept.ndim = source.view.ndim
    kept.shape, kept.strides = <int64_t*>source.view.shape, <int64_t*>source.view.strides
    if type(order) is not str:
        order = torch_tensors.order_of(order)
    return read_order(order, kept.ndim, &kept, axes)


cdef int lay_out_dense(Draft* layout, const Operand* source, const int* axes) except -1:
    cdef int axis
    begin(layout, source.view.itemsize)
    for axis in range(source.view.ndim):
        append(layout, source.view.shape[axis], 0)
    return set_strides_in_order(layout, axes)
