# cython: binding=False
"""Calls the CUDA driver through function pointers, with no Python between."""

cimport cython
from libcpp.atomic cimport atomic

cdef enum:
    NOT_READY = 600
    EVENT_WITHOUT_TIMING = 2
    STREAM_CAPTURE_IMPLICIT = 906
    QUICK_DEVICES = 16

cdef dict contexts = {}
cdef atomic[uintptr_t] first_contexts[QUICK_DEVICES]  # the same, or 0. A call needs them often.


cdef object driver():
    from restride._cuda import driver
    return driver


cdef int find(void* slot, str name) except -1:
    (<uintptr_t*>slot)[0] = driver().function_address(name)
    return 0


cdef void* primary_context(int device) except NULL:
    cdef bint is_quick = 0 <= device < QUICK_DEVICES
    if is_quick and first_contexts[device].load():
        return <void*>first_contexts[device].load()
    context = contexts.get(device)
    if context is None:
        context = driver().primary_context(device)
        find(&cu.cuCtxGetCurrent, "cuCtxGetCurrent")
        find(&cu.cuCtxPopCurrent, "cuCtxPopCurrent")
        find(&cu.cuCtxPushCurrent, "cuCtxPushCurrent")
        find(&cu.cuCtxGetDevice, "cuCtxGetDevice")
        find(&cu.cuCtxSynchronize, "cuCtxSynchronize")
        find(&cu.cuEventCreate, "cuEventCreate")
        find(&cu.cuEventDestroy, "cuEventDestroy")
        find(&cu.cuEventQuery, "cuEventQuery")
        find(&cu.cuEventRecord, "cuEventRecord")
        find(&cu.cuEventSynchronize, "cuEventSynchronize")
        find(&cu.cuGraphRetainUserObject, "cuGraphRetainUserObject")
        find(&cu.cuLaunchKernel, "cuLaunchKernel")
        find(&cu.cuMemAllocAsync, "cuMemAllocAsync")
        find(&cu.cuMemFreeAsync, "cuMemFreeAsync")
        find(&cu.cuMemcpyAsync, "cuMemcpyAsync")
        find(&cu.cuPointerGetAttributes, "cuPointerGetAttributes")
        find(&cu.cuStreamCreate, "cuStreamCreate")
        find(&cu.cuStreamGetCaptureInfo, "cuStreamGetCaptureInfo")
        find(&cu.cuStreamGetCtx, "cuStreamGetCtx")
        find(&cu.cuStreamIsCapturing, "cuStreamIsCapturing")
        find(&cu.cuStreamSynchronize, "cuStreamSynchronize")
        find(&cu.cuStreamWaitEvent, "cuStreamWaitEvent")
        find(&cu.cuThreadExchangeStreamCaptureMode, "cuThreadExchangeStreamCaptureMode")
        find(&cu.cuUserObjectCreate, "cuUserObjectCreate")
        contexts[device] = context
    if is_quick:
        first_contexts[device].store(context)
    return <void*><uintptr_t>context


cdef int check(int status) except -1:
    if status != 0:
        driver().raise_error(status)
    return 0


cdef bint enter(void* context) except -1:
    cdef void* current
    check(cu.cuCtxGetCurrent(&current))
    if current != context:
        check(cu.cuCtxPushCurrent(context))
    return current != context


cdef int leave(bint pushed, int status) except -1:
    cdef void* popped
    if pushed:
        cu.cuCtxPopCurrent(&popped)
    return check(status)


cdef int wait_for_stream(void* context, uintptr_t stream) except -1:
    cdef bint pushed = enter(context)
    with nogil:
        mode = relax()
        status = cu.cuStreamSynchronize(<void*>stream)
        unrelax(mode)
    return leave(pushed, status)


cdef uint64_t capture_of(int device, uintptr_t stream) except? 1:
    cdef int capturing = 0
    cdef uint64_t number = 0
    cdef bint pushed = enter(primary_context(device))
    status = cu.cuStreamGetCaptureInfo(<void*>stream, &capturing, &number, NULL, NULL, NULL)
    leave(pushed, 0 if status == STREAM_CAPTURE_IMPLICIT else status)
    if status == STREAM_CAPTURE_IMPLICIT:
        return FORBIDDEN
    return FORBIDDEN + 1 + number if capturing else 0


@cython.final
@cython.auto_pickle(False)
cdef class BesideCaptures:
    """Makes a GPU current, and keeps the calls within from ending a capture of another stream."""

    cdef void* context
    cdef bint pushed
    cdef int mode

    def __cinit__(self, int device):
        self.context = primary_context(device)

    def __enter__(self):
        self.pushed = enter(self.context)
        self.mode = relax()

    def __exit__(self, kind, error, traceback):
        unrelax(self.mode)
        leave(self.pushed, 0)


@cython.final
@cython.auto_pickle(False)
cdef class Event:
    """A point in a stream's work. Before it is first recorded, it counts as done."""

    def __cinit__(self, int device):
        self.context = primary_context(device)
        cdef bint pushed = enter(self.context)
        leave(pushed, cu.cuEventCreate(&self.handle, EVENT_WITHOUT_TIMING))

    def __dealloc__(self):
        if self.handle != NULL:
            cu.cuEventDestroy(self.handle)

    cdef int record(self, void* stream) except -1:
        cdef bint pushed = enter(self.context)
        return leave(pushed, cu.cuEventRecord(self.handle, stream))

    cpdef bint is_done(self):
        """Also true after a failure of the device, which will run nothing more."""
        mode = relax()
        status = cu.cuEventQuery(self.handle)
        unrelax(mode)
        return status != NOT_READY

    cpdef wait(self):
        with nogil:
            mode = relax()
            status = cu.cuEventSynchronize(self.handle)
            unrelax(mode)
        check(status)
