from libc.stdint cimport int64_t, uintptr_t

from restride._base.view cimport Span
from restride._cuda.calls cimport Event


cdef enum HostMemory:
    UNKNOWN
    PAGEABLE
    PINNED
    PARTLY_PINNED  # the driver refuses to copy this in one piece


# It comes before anything is queued on the stream.
cdef int note_use(int device, uintptr_t stream) except -1

cpdef uintptr_t stream_handle(object stream) except? 0


cdef class Function:
    cdef object kernel  # keeps the code loaded
    cdef readonly uintptr_t handle


cdef struct Launch:
    unsigned grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes


cdef inline Launch linear_launch(unsigned blocks, unsigned threads) noexcept:
    return Launch(blocks, 1, 1, threads, 1, 1, 0)


cdef class Queue:
    cdef readonly object stream
    cdef readonly int device
    cdef readonly uintptr_t handle
    cdef void* context

    cdef int start(self, Function function, Launch launch, void** arguments) except -1
    cdef int copy_bytes(self, uintptr_t dst, uintptr_t src, size_t size) except -1
    cdef HostMemory classify(self, Span span) except HostMemory.UNKNOWN
    cdef int hold_memory(self, tuple objects, int64_t nbytes, Span host_written) except -1
    cpdef record(self, Event event)
    cpdef bint is_capturing(self) except -1
    cpdef wait(self)
