from libc.stdint cimport uint64_t, uintptr_t

# Stream handles. 0 is the legacy default stream too.
cdef enum:
    LEGACY_STREAM = 1
    PER_THREAD_STREAM = 2  # a different stream in each thread

cdef enum:
    RELAXED_CAPTURE = 2

ctypedef unsigned long long Address

# The driver's functions that copies call. Each returns a CUresult.
cdef struct Functions:
    int (*cuCtxGetCurrent)(void**) noexcept nogil
    int (*cuCtxPopCurrent)(void**) noexcept nogil
    int (*cuCtxPushCurrent)(void*) noexcept nogil
    int (*cuCtxGetDevice)(int*) noexcept nogil
    int (*cuCtxSynchronize)() noexcept nogil
    int (*cuEventCreate)(void**, unsigned) noexcept nogil
    int (*cuEventDestroy)(void*) noexcept nogil
    int (*cuEventQuery)(void*) noexcept nogil
    int (*cuEventRecord)(void*, void*) noexcept nogil
    int (*cuEventSynchronize)(void*) noexcept nogil
    int (*cuGraphRetainUserObject)(void*, void*, unsigned, unsigned) noexcept nogil
    int (*cuLaunchKernel)(
        void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void*, void**,
        void**
    ) noexcept nogil
    int (*cuMemAllocAsync)(Address*, size_t, void*) noexcept nogil
    int (*cuMemFreeAsync)(Address, void*) noexcept nogil
    int (*cuMemcpyAsync)(Address, Address, size_t, void*) noexcept nogil
    int (*cuPointerGetAttributes)(unsigned, int*, void**, Address) noexcept nogil
    int (*cuStreamCreate)(void**, unsigned) noexcept nogil
    int (*cuStreamGetCaptureInfo)(void*, int*, uint64_t*, void*, void*, void*) noexcept nogil
    int (*cuStreamGetCtx)(void*, void**) noexcept nogil
    int (*cuStreamIsCapturing)(void*, int*) noexcept nogil
    int (*cuStreamSynchronize)(void*) noexcept nogil
    int (*cuStreamWaitEvent)(void*, void*, unsigned) noexcept nogil
    int (*cuThreadExchangeStreamCaptureMode)(int*) noexcept nogil
    int (*cuUserObjectCreate)(void**, void*, void*, unsigned, unsigned) noexcept nogil


# Filled in by the first call of primary_context.
cdef Functions cu

cdef void* primary_context(int device) except NULL
cdef int check(int status) except -1

# Makes a context current, and returns what `leave` needs to undo that. `leave` checks `status`.
cdef bint enter(void* context) except -1
cdef int leave(bint pushed, int status) except -1


# In a thread's default mode, to wait, query, allocate or free would end any graph capture in the
# process, even one on another stream. `relax` returns what `unrelax` needs.
cdef inline int relax() noexcept nogil:
    cdef int mode = RELAXED_CAPTURE
    cu.cuThreadExchangeStreamCaptureMode(&mode)
    return mode


cdef inline void unrelax(int mode) noexcept nogil:
    cu.cuThreadExchangeStreamCaptureMode(&mode)


cdef int wait_for_stream(void* context, uintptr_t stream) except -1

# 0 outside any capture, else the capture's number. FORBIDDEN is for the legacy stream, while a
# stream that it would wait for is being captured.
cdef uint64_t capture_of(int device, uintptr_t stream) except? 1

cdef enum:
    FORBIDDEN = 1


cdef class Event:
    cdef void* handle
    cdef void* context

    cdef int record(self, void* stream) except -1
    cpdef bint is_done(self)
    cpdef wait(self)
