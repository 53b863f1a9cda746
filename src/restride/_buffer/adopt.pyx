# cython: auto_pickle=False
"""`describe`, `asbuffer` and `from_dlpack`: picks the protocol by which to view an array."""

from cpython.buffer cimport PyObject_CheckBuffer
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_CheckExact

from restride._base.dlpack_abi cimport (
    KIND_CPU, KIND_PINNED, MAJOR_VERSION, MINOR_VERSION, ExchangeApi, VersionedTensor,
)
from restride._base.numpy_abi cimport import_numpy, is_ndarray, is_plain_ndarray, read_ndarray
from restride._base.view cimport HOST
from restride._buffer.buffer cimport (
    admit_subclass, check_memory, ledger_of, to_operand, wrap, wrap_ndarray,
)
from restride._buffer.dlpack_import cimport (
    device_of, find_exchange_api, is_producers_copy, take_capsule, take_tensor,
    with_current_stream, with_stream,
)
from restride._buffer.export cimport dense_copy
from restride._buffer.torch_facts cimport is_torch_tensor, torch_tensor
from restride._buffer.torch_guard cimport from_torch
from restride._cuda.ordering cimport mark_stream, protocol_handle
from restride._engine.allocation cimport read_device

import numpy

from restride._exchange import cupy_arrays, interfaces, jax_arrays, numpy_arrays, torch_tensors

# The first two are told apart in compiled code.
cdef object NUMPY = numpy_arrays, TORCH = torch_tensors
cdef tuple OTHER_ADAPTERS = (cupy_arrays, jax_arrays)

cdef object ndarray = numpy.ndarray
cdef object numpy_scalar = numpy.generic
cdef tuple MAX_VERSION = (<int>MAJOR_VERSION, <int>MINOR_VERSION)
cdef tuple OUTPUTS = ("dst", "out", "an output")
cdef str READ_ADVICE = "convert it with numpy.asarray"
cdef str WRITE_ADVICE = (
    "restride cannot reach its memory, so assign to it, as in dst[...] = restride.contiguous(src)"
)

import_numpy()


def asbuffer(x, *, stream=None):
    """Return an NDBuffer that views `x` without copying, and keeps its memory alive.

    `x` is anything that offers DLPack, the buffer protocol, `__array_interface__` or
    `__cuda_array_interface__`, or is a DLPack capsule. Read-only memory stays read-only.

    For CUDA memory, `stream` is made to wait for the work that the producer has queued. With or
    without it, restride's own copies and exports of the result wait for that work.
    """
    buffer = adopt_as_buffer(x, "x", stream)
    if buffer is not x and is_producers_copy(buffer) and not PyCapsule_CheckExact(x):
        buffer._readonly = True
    if stream is not None and buffer._device != HOST:
        ledger_of(buffer).await_all(buffer._device, stream)
    return buffer


def from_dlpack(x, /, *, device=None, copy=None):
    """Return an NDBuffer with the data of a DLPack producer, as in the array API standard.

    The result is a view, as from `asbuffer`, unless `copy` is true, `device` is another device,
    or the producer can only give a copy. `copy=False` raises BufferError rather than copy.
    """
    if not (hasattr(x, "__dlpack__") or PyCapsule_CheckExact(x)):
        raise TypeError(f"{type(x).__name__} has no __dlpack__ method: try restride.asbuffer")
    if isinstance(copy, str):
        raise TypeError(f"copy must be True, False or None, not {copy!r}")
    cdef int target = HOST if device is None else read_device(device)
    try:
        buffer = adopt_as_buffer(x, "x", None)
    except BufferError:
        if copy is not None and not copy:
            raise
        buffer = copy_by_producer(x, device is not None and target == HOST)
        if buffer is None:
            raise
    if copy is not None and not copy and buffer is not x and is_producers_copy(buffer):
        raise BufferError(
            f"this {type(x).__name__} hands over only a copy, which copy=False forbids: pass "
            "copy=None or copy=True"
        )
    if device is None:
        target = buffer._device
    if target != buffer._device and copy is not None and not copy:
        raise BufferError(
            f"the array is on device {buffer.device_id!r}, not {device!r}, and copy=False forbids "
            "a copy: pass copy=None or copy=True"
        )
    return dense_copy(buffer, target) if copy or target != buffer._device else buffer


cdef NDBuffer copy_by_producer(object array, bint to_host):
    """For an array that cannot be viewed, such as one on another maker's GPU. None if it fails."""
    # What restride refuses of these two, they would copy wrongly or crash on.
    if is_torch_tensor(array) or isinstance(array, NDBuffer):
        return None
    try:
        capsule = array.__dlpack__(
            max_version=MAX_VERSION, dl_device=(<int>KIND_CPU, 0) if to_host else None, copy=True
        )
        return with_stream(take_capsule(capsule), 0, True)
    except Exception as error:
        raise_if_from_signal(error)
        return None


cdef NDBuffer adopt_as_buffer(object array, str name, object stream):
    return lasting(wrapped(adopt(array, adapter_of(array), name, stream)))


cdef NDBuffer as_buffer(const Operand* operand):
    buffer = wrapped(<object>operand.adopted)
    # An array with an adapter goes back to its caller as itself.
    return lasting(buffer) if operand.adapter == NULL else buffer


cdef inline NDBuffer lasting(NDBuffer buffer):
    if buffer._ledger is not None:
        buffer._ledger.outlive_producer()
    return buffer


cdef inline NDBuffer wrapped(object adopted):
    return wrap_ndarray(adopted) if is_plain_ndarray(adopted) else <NDBuffer>adopted


cdef object describe(Operand* operand, object array, str name, object stream):
    if is_plain_ndarray(array):
        describe_ndarray(operand, array)
        return array
    adapter = adapter_of(array)
    adopted = adopt(array, adapter, name, stream)
    if is_plain_ndarray(adopted):
        describe_ndarray(operand, adopted)
    else:
        if adapter is None and adopted is not array and is_producers_copy(<NDBuffer>adopted):
            (<NDBuffer>adopted)._readonly = True
        to_operand(operand, <NDBuffer>adopted)
    operand.adapter = <PyObject*>NULL if adapter is None else <PyObject*>adapter
    operand.is_foreign = adopted is not array
    return adopted


cdef int describe_ndarray(Operand* operand, object array) except -1:
    dtype = read_ndarray(array, &operand.view, &operand.readonly)
    operand.adopted = operand.owner = <PyObject*>array
    operand.dtype, operand.adapter = <PyObject*>dtype, <PyObject*>NUMPY
    operand.ledger = NULL
    operand.is_foreign = False
    return 0


cdef inline object adapter_of(object array):
    if type(array) is torch_tensor:  # Ruling the others out would walk its bases.
        return TORCH
    if is_ndarray(array):
        return NUMPY
    if isinstance(array, NDBuffer):
        return None
    if is_torch_tensor(array):
        return TORCH
    for adapter in OTHER_ADAPTERS:
        if adapter.is_array(array):
            return adapter
    return None


# Any array as an NDBuffer, or as a plain ndarray, whose strides need not be whole elements. A
# foreign CUDA array comes with its producer's stream as its last write.
cdef object adopt(object array, object adapter, str name, object stream):
    if is_plain_ndarray(array):
        return array
    if adapter is TORCH:
        return from_torch(array, name)
    if isinstance(array, NDBuffer):
        check_memory(<NDBuffer>array)
        return array
    if adapter is NUMPY:
        admit_subclass(array, name)
        # A subclass may override any attribute.
        return ndarray.view(array, type=ndarray)
    if adapter is cupy_arrays:
        return from_description(cupy_arrays.describe(array))
    if isinstance(array, numpy_scalar):
        return interfaces.view_scalar(array)
    if PyCapsule_CheckExact(array):
        return with_stream(take_capsule(array), 0, True)
    api = find_exchange_api(type(array))
    if api != NULL:
        return from_exchange_api(api, array, name)
    if not isinstance(array, type):
        if hasattr(array, "__dlpack__"):
            return from_dlpack_method(array, name, stream)
        if PyObject_CheckBuffer(array):
            return interfaces.view_buffer(array)
        if (interface := getattr(array, "__array_interface__", None)) is not None:
            return from_description(interfaces.describe_host(array, interface))
        if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
            return from_cuda_interface(array, interface)
    raise TypeError(
        f"{name} must be an array that offers DLPack, the buffer protocol or an array interface, "
        f"not {type(array).__name__}: {advice_for(name)}"
    )


cdef str advice_for(str name):
    return WRITE_ADVICE if name in OUTPUTS else READ_ADVICE


cdef NDBuffer from_description(object memory):
    device = device_of(memory.kind, memory.device_id)
    buffer = wrap(
        memory.layout, memory.dtype, memory.owner, memory.address, device, memory.readonly
    )
    buffer._kind = memory.kind
    if memory.kind == KIND_PINNED and memory.stream:
        ledger = ledger_of(buffer)
        ledger.mark = ledger.producer = mark_stream(memory.device_id, memory.stream, True)
    return with_stream(buffer, memory.stream, True)


cdef NDBuffer from_cuda_interface(object array, object interface):
    buffer = from_description(interfaces.describe_device(array, interface))
    ledger_of(buffer).owns_producer = True  # as the protocol demands
    return buffer


cdef int raise_if_from_signal(object error) except -1:
    from restride._exchange import interrupts

    interrupts.raise_if_from_signal(error)
    return 0


cdef object refusal(object array, str name, object error):
    """Producers refuse with all kinds of exception."""
    raise_if_from_signal(error)
    if isinstance(error, (BufferError, MemoryError)):
        return error
    reason = str(error).partition("\n")[0]
    if jax_arrays.is_deleted(array):
        reason = "it has been deleted or donated"
    elif hasattr(array, "__array__"):
        reason = f"{reason.rstrip('.')}: {advice_for(name)}"
    refused = BufferError(f"{name} ({type(array).__name__}) cannot be viewed: {reason}")
    refused.__cause__ = error
    return refused


cdef NDBuffer from_exchange_api(const ExchangeApi* api, object array, str name):
    cdef VersionedTensor* managed = NULL
    try:
        api.export_tensor(<PyObject*>array, &managed)
    except Exception as error:
        raise refusal(array, name, error)
    return with_current_stream(take_tensor(managed), api)


cdef NDBuffer from_dlpack_method(object array, str name, object stream):
    cdef int device = HOST
    try:
        if hasattr(array, "__dlpack_device__"):
            device_type, device_id = array.__dlpack_device__()
            device = device_of(device_type, device_id)
    except Exception as error:
        raise refusal(array, name, error)
    if device == HOST:
        return with_stream(take_capsule(request_capsule(array, name, None)), 0, True)
    # DLPack does not name the producer's stream, which has to wait for whatever restride writes.
    if not jax_arrays.is_array(array):
        if (interface := interfaces.interface_with_stream(array)) is not None:
            return from_cuda_interface(array, interface)
    if stream is None:
        stream = 0
    capsule = request_capsule(array, name, protocol_handle(stream))
    return with_stream(take_capsule(capsule), stream, False)


cdef object request_capsule(object array, str name, object stream):
    try:
        try:
            return array.__dlpack__(stream=stream, max_version=MAX_VERSION, copy=False)
        except TypeError as error:
            if type(error) is not TypeError:
                raise  # about the data, as pyarrow's are, and not about the keywords
        return array.__dlpack__() if stream is None else array.__dlpack__(stream=stream)
    except Exception as error:
        raise refusal(array, name, error)
