# cython: binding=False, embedsignature=True, embedsignature.format=clinic
"""`contiguous`: a dense array of the caller's own kind."""

from restride._api.handlers cimport as_source, handler_for
from restride._api.results cimport (
    describe_model, lay_out_dense, new_like, new_ndarray, read_axes, target_device,
)
from restride._base.numpy_abi cimport import_numpy, is_plain_c_array, is_plain_ndarray
from restride._base.view cimport HOST, MAX_RANK, is_dense_in
from restride._buffer.adopt cimport as_buffer, describe_ndarray
from restride._buffer.order cimport UNTOUCHED, order_of, producer_of
from restride._buffer.pipeline cimport Pair, copy_to_result
from restride._buffer.torch_facts cimport is_contiguous, torch_tensor
from restride._engine.call cimport NO_OPTIONS, Operand, options_for
from restride._layout.geometry cimport Draft

import_numpy()

cdef str C_ORDER = "C"


def contiguous(x, order="C", *, device=None, stream=None):
    """Return `x` with no gaps and in `order`: itself if it already is, else a new array.

    An array from NumPy, torch, CuPy or JAX gives one of its own kind. Anything else that `asbuffer`
    takes gives an NDBuffer, and any other source of `copy` an ndarray. `order` is "C", "F", "K"
    (the order that the strides have now), the axes from slowest to fastest, or a memory_format.

    With `device`, the same pass also moves the array there. NumPy's then give an NDBuffer on a GPU,
    and CuPy's an ndarray on the CPU. `stream` is as for `copy`, but if `device` is given and
    nothing names a stream, the default stream is used.
    """
    # The lines that this replaces return a dense array in a few dozen nanoseconds.
    if order is C_ORDER and device is stream is None:
        if is_plain_c_array(x) or (type(x) is torch_tensor and is_contiguous(x)):
            return x

    cdef int axes[MAX_RANK]
    cdef Draft layout
    cdef Pair pair
    cdef Operand* source = &pair.src
    cdef bint stays_in_numpy = is_plain_ndarray(x) and device is stream is None
    if stays_in_numpy:
        describe_ndarray(source, x)
    else:
        x = as_source(x)
        if (handler := handler_for(x, device)) is not None:
            return handler.contiguous(x, order, device=device, stream=stream)
        _source = describe_model(source, x, device, stream)
    read_axes(order, source, axes)
    if is_dense_in(&source.view, axes) and target_device(device, source) == source.view.device:
        if stream is not None and producer_of(source) is not None and source.view.device != HOST:
            ordering = order_of(source, 1, 0)
            ordering.begin(source.view.device, stream)
            ordering.end(UNTOUCHED)
        return as_buffer(source) if source.adapter == NULL else x

    lay_out_dense(&layout, source, axes)
    if stays_in_numpy:  # There is no stream to choose, and nobody to hand the result to.
        array = new_ndarray(x, &layout, <object>source.dtype)
        describe_ndarray(&pair.dst, array)
        copy_to_result(&pair, NO_OPTIONS)
        return array
    result = new_like(&pair.dst, x, source, &layout, <object>source.dtype, device, stream)
    copy_to_result(&pair, options_for(result.stream, result.blocking(None)))
    return result.finish()
