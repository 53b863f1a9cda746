# cython: auto_pickle=False
"""Turns DLPack's tensors and capsules into buffers."""

cimport cython
from cpython.pycapsule cimport (
    PyCapsule_CheckExact, PyCapsule_GetName, PyCapsule_GetPointer, PyCapsule_IsValid,
    PyCapsule_SetName,
)
from libc.stdint cimport UINTPTR_MAX, uintptr_t

from restride._base.dlpack_abi cimport (
    FLAG_COPIED, FLAG_PADDED, FLAG_READ_ONLY, KIND_CPU, KIND_CUDA, KIND_MANAGED, KIND_PINNED,
    MAJOR_VERSION, LegacyTensor,
)
from restride._base.view cimport HOST, MAX_RANK
from restride._buffer.buffer cimport ledger_of, wrap
from restride._cuda.ordering cimport mark_stream
from restride._layout.geometry cimport Draft, Geometry, append, begin
from restride._layout.layout cimport StridedLayout, freeze
from restride._layout.transforms cimport set_dense_strides

from restride._base.dlpack_names import decode_dtype, unknown_device_error

cdef enum:
    SIZES = 32

cdef list plain_dtypes = [None] * (CODES * SIZES)  # by code and bytes


@cython.final
cdef class ManagedTensor:
    """Owns a tensor from DLPack, and gives it back to its producer when it dies."""

    cdef VersionedTensor* versioned
    cdef LegacyTensor* legacy

    @property
    def is_producers_copy(self):
        return self.versioned != NULL and self.versioned.flags & FLAG_COPIED != 0

    def __dealloc__(self):
        if self.versioned != NULL and self.versioned.deleter != NULL:
            self.versioned.deleter(self.versioned)
        if self.legacy != NULL and self.legacy.deleter != NULL:
            self.legacy.deleter(self.legacy)


cdef bint is_producers_copy(NDBuffer buffer) except -1:
    return type(buffer._owner) is ManagedTensor and buffer._owner.is_producers_copy


cdef int device_of(int device_type, int device_id) except -2:
    if device_type == KIND_CPU or device_type == KIND_PINNED:
        return HOST
    if (device_type == KIND_CUDA or device_type == KIND_MANAGED) and device_id >= 0:
        return device_id
    raise unknown_device_error(device_type, device_id)


cdef tuple dtype_of(const Tensor* tensor, uint64_t flags):
    if tensor.lanes != 1 or tensor.bits % 8 or tensor.code >= CODES:
        return decode_dtype(tensor.code, tensor.bits, tensor.lanes, flags & FLAG_PADDED != 0)
    cdef int place = tensor.code * SIZES + tensor.bits // 8
    if plain_dtypes[place] is None:
        found = decode_dtype(tensor.code, tensor.bits, 1, False)
        with cython.critical_section(plain_dtypes):
            # Operands borrow the dtype from here, so an entry is never replaced.
            plain_dtypes[place] = plain_dtypes[place] or found
    return <tuple>plain_dtypes[place]


cdef inline bint is_addressable(const Geometry* layout, uintptr_t address) noexcept:
    cdef uint64_t below = -layout.min_offset * layout.itemsize
    cdef uint64_t above = (layout.max_offset + 1) * layout.itemsize
    return not layout.volume or (below < address and above <= UINTPTR_MAX - address)


cdef NDBuffer wrap_tensor(const Tensor* tensor, uint64_t flags, object owner):
    cdef Draft draft
    cdef StridedLayout layout
    cdef int axis
    device = device_of(tensor.device_type, tensor.device_id)
    dtype, itemsize = dtype_of(tensor, flags)
    if not 0 <= tensor.ndim <= MAX_RANK:
        raise BufferError(f"the tensor has {tensor.ndim} axes: the most is {<int>MAX_RANK}")
    if tensor.ndim and tensor.shape == NULL:
        raise BufferError(f"malformed DLPack tensor: it has {tensor.ndim} axes but no shape")
    begin(&draft, itemsize)
    for axis in range(tensor.ndim):
        append(&draft, tensor.shape[axis], 0 if tensor.strides == NULL else tensor.strides[axis])
    try:
        if tensor.strides == NULL:
            set_dense_strides(&draft, "C")
        layout = freeze(&draft)
    except (ValueError, OverflowError) as error:
        raise BufferError(f"malformed DLPack tensor: {error}") from None
    if tensor.data == NULL and layout.geometry.volume:
        raise BufferError(
            f"the tensor of shape {layout.shape} has no memory: its data pointer is null"
        )
    cdef uintptr_t address = <uintptr_t>tensor.data + tensor.byte_offset
    if address < <uintptr_t>tensor.data or not is_addressable(&layout.geometry, address):
        raise BufferError(
            f"malformed DLPack tensor: {layout} at {hex(<uintptr_t>tensor.data)} with byte_offset "
            f"{tensor.byte_offset} would leave the address space"
        )
    buffer = wrap(layout, dtype, owner, address, device, flags & FLAG_READ_ONLY != 0)
    buffer._kind = tensor.device_type
    return buffer


cdef NDBuffer take_tensor(VersionedTensor* managed):
    if managed == NULL:
        raise BufferError("malformed DLPack tensor: the pointer to it is null")
    cdef ManagedTensor owner = ManagedTensor.__new__(ManagedTensor)
    owner.versioned = managed
    if managed.major != MAJOR_VERSION:
        raise BufferError(
            f"the tensor is of DLPack {managed.major}.{managed.minor}, but restride reads major "
            f"version {<int>MAJOR_VERSION}: export it with max_version=(1, 0)"
        )
    return wrap_tensor(&managed.tensor, managed.flags, owner)


cdef void* consume(object capsule, const char* name, const char* used_name) except? NULL:
    """NULL unless the capsule has that name. Of several threads, only one gets the pointer."""
    with cython.critical_section(capsule):
        if not PyCapsule_IsValid(capsule, name):
            return NULL
        PyCapsule_SetName(capsule, used_name)
    return PyCapsule_GetPointer(capsule, used_name)


cdef NDBuffer take_capsule(object capsule):
    cdef ManagedTensor owner
    if not PyCapsule_CheckExact(capsule):
        raise TypeError(f"__dlpack__ must return a capsule, not {type(capsule).__name__}")
    pointer = consume(capsule, "dltensor_versioned", "used_dltensor_versioned")
    if pointer != NULL:
        return take_tensor(<VersionedTensor*>pointer)
    owner = ManagedTensor.__new__(ManagedTensor)
    owner.legacy = <LegacyTensor*>consume(capsule, "dltensor", "used_dltensor")
    if owner.legacy != NULL:
        # It cannot say whether the memory may be written, and JAX's may not.
        return wrap_tensor(&owner.legacy.tensor, FLAG_READ_ONLY, owner)
    cdef const char* raw_name = PyCapsule_GetName(capsule)
    name = "" if raw_name == NULL else raw_name.decode("utf-8", "replace")
    if name.startswith("used_dltensor"):
        raise BufferError(
            "this DLPack capsule has already been consumed: pass the array itself, or export it "
            "again"
        )
    raise TypeError(f"a capsule named {name!r} holds no DLPack tensor")


cdef NDBuffer with_stream(NDBuffer buffer, object stream, bint lasting):
    if buffer._device != HOST:
        ledger = ledger_of(buffer)
        ledger.mark = ledger.producer = mark_stream(buffer._device, stream, lasting)
    return buffer


cdef NDBuffer with_current_stream(NDBuffer buffer, const ExchangeApi* api):
    cdef void* stream = NULL
    if buffer._device == HOST:
        return buffer
    api.current_stream(KIND_CUDA, buffer._device, &stream)
    return with_stream(buffer, <uintptr_t>stream, True)


cdef const ExchangeApi* find_exchange_api(object cls) except? NULL:
    capsule = getattr(cls, "__dlpack_c_exchange_api__", None)
    if not PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        return NULL
    cdef const ExchangeApi* api = <ExchangeApi*>PyCapsule_GetPointer(capsule, "dlpack_exchange_api")
    while api != NULL and api.major != MAJOR_VERSION:
        api = api.previous
    if api == NULL or api.export_tensor == NULL or api.current_stream == NULL:
        return NULL
    return api
