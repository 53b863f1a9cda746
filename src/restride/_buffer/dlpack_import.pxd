from libc.stdint cimport uint64_t

from restride._base.dlpack_abi cimport ExchangeApi, Tensor, VersionedTensor
from restride._buffer.buffer cimport NDBuffer


cdef enum:
    CODES = 32  # DLPack has fewer so far.

# None of these orders any stream.
cdef NDBuffer wrap_tensor(const Tensor* tensor, uint64_t flags, object owner)
cdef NDBuffer take_tensor(VersionedTensor* managed)  # which it frees even if it raises
cdef NDBuffer take_capsule(object capsule)

# Whether the producer copied the array to export it, so that it would never see a write.
cdef bint is_producers_copy(NDBuffer buffer) except -1

# These give a CUDA buffer its producer's stream as its last write.
cdef NDBuffer with_stream(NDBuffer buffer, object stream, bint lasting)
cdef NDBuffer with_current_stream(NDBuffer buffer, const ExchangeApi* api)

# The dtype and its itemsize. They are kept for one lane of whole bytes and a code under CODES.
cdef tuple dtype_of(const Tensor* tensor, uint64_t flags)

# HOST or a CUDA ordinal, for one of DLPack's devices.
cdef int device_of(int device_type, int device_id) except -2

# The table that a type offers, or NULL.
cdef const ExchangeApi* find_exchange_api(object cls) except? NULL
