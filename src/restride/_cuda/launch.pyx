# cython: binding=False
"""Queues work on a CUDA stream.

Work runs in the primary context of its device. The caller's current context is left as it was.
"""

cimport cython
from cpython.pylifecycle cimport Py_IsInitialized
from cpython.pythread cimport PyThread_get_thread_ident
from libcpp.vector cimport vector

from restride._cuda.calls cimport (
    LEGACY_STREAM, PER_THREAD_STREAM, check, cu, enter, leave, primary_context, wait_for_stream,
)
from restride._cuda.holds cimport hold, release_finished

from _thread import _local

# Attributes of a pointer
cdef enum:
    MEMORY_TYPE = 2
    IS_MANAGED = 8
    RANGE_START = 11
    RANGE_SIZE = 12
    POOL = 17

cdef object this_thread = _local()  # a LastWait for each GPU whose per-thread stream it has used


@cython.final
@cython.internal
cdef class LastWait:
    """Waits for a thread's own stream as it ends. The driver can hang if work is left there."""

    cdef void* context
    cdef long thread

    def __cinit__(self, int device):
        self.context, self.thread = primary_context(device), PyThread_get_thread_ident()

    def __del__(self):
        # A fork, and Python's exit, drop the data of other threads too.
        if self.thread == PyThread_get_thread_ident() and Py_IsInitialized():
            wait_for_stream(self.context, PER_THREAD_STREAM)


cdef int note_use(int device, uintptr_t stream) except -1:
    if stream == PER_THREAD_STREAM and device not in this_thread.__dict__:
        this_thread.__dict__[device] = LastWait(device)
    return 0


cpdef uintptr_t stream_handle(stream) except? 0:
    """The CUstream of a stream argument."""
    if stream is None:
        raise ValueError(
            "work on GPU memory needs a stream, and an NDBuffer has no current one: pass stream=, "
            "such as a cuda.core or CuPy stream, or 0 for the default stream"
        )
    if type(stream) is int:
        handle = stream
    elif (protocol := getattr(stream, "__cuda_stream__", None)) is not None:
        handle = protocol()[1]
    elif hasattr(stream, "synchronize"):
        handle = getattr(stream, "ptr", stream)  # CuPy before 14
    else:
        handle = stream
    if isinstance(handle, int) and not isinstance(handle, bool):
        try:
            return <uintptr_t>handle
        except OverflowError:
            pass
    raise TypeError(
        f"stream must be an object with __cuda_stream__ or a stream's handle, not {stream!r}"
    )


cdef int device_of(uintptr_t stream, int expected, void* expected_context) except -1:
    cdef void* context
    cdef int device
    if stream <= PER_THREAD_STREAM:
        return expected
    check(cu.cuStreamGetCtx(<void*>stream, &context))
    if context == expected_context:
        return expected
    cdef bint pushed = enter(context)
    leave(pushed, cu.cuCtxGetDevice(&device))
    return device


@cython.final
@cython.auto_pickle(False)
cdef class Function:
    """A kernel, loaded on one device."""

    def __cinit__(self, kernel, uintptr_t handle):
        self.kernel = kernel
        self.handle = handle


@cython.final
@cython.freelist(4)
@cython.auto_pickle(False)
cdef class Queue:
    """A stream of a device."""

    def __cinit__(self, int device, stream):
        self.handle = stream_handle(stream)
        self.context = primary_context(device)
        self.stream = stream
        self.device = device
        note_use(device, self.handle)
        cdef int actual = device_of(self.handle, device, self.context)
        if actual != device:
            raise ValueError(
                f"the stream belongs to cuda:{actual}, but the memory is on cuda:{device}: pass a "
                "stream that was made while that device was current"
            )

    def launch(self, Function function not None, grid, block, shared_bytes, list arguments):
        """`grid` and `block` have three sizes each. `arguments` holds each parameter's bytes."""
        cdef vector[void*] pointers
        cdef bytes argument
        for argument in arguments:
            pointers.push_back(<char*>argument)
        launch = Launch(grid[0], grid[1], grid[2], block[0], block[1], block[2], shared_bytes)
        self.start(function, launch, pointers.data())

    cdef int start(self, Function function, Launch launch, void** arguments) except -1:
        cdef bint pushed = enter(self.context)
        # A launch waits while the stream's queue is full.
        with nogil:
            status = cu.cuLaunchKernel(
                <void*>function.handle, launch.grid_x, launch.grid_y, launch.grid_z, launch.block_x,
                launch.block_y, launch.block_z, launch.shared_bytes, <void*>self.handle, arguments,
                NULL
            )
        return leave(pushed, status)

    cdef int copy_bytes(self, uintptr_t dst, uintptr_t src, size_t size) except -1:
        cdef bint pushed = enter(self.context)
        with nogil:
            status = cu.cuMemcpyAsync(dst, src, size, <void*>self.handle)
        return leave(pushed, status)

    cdef HostMemory classify(self, Span span) except HostMemory.UNKNOWN:
        cdef unsigned memory_type = 0, is_managed = 0
        cdef unsigned long long start = 0
        cdef size_t size = 0
        cdef void* pool = NULL
        cdef int names[5]
        cdef void* values[5]
        names[:] = [MEMORY_TYPE, IS_MANAGED, RANGE_START, RANGE_SIZE, POOL]
        values[:] = [
            <void*>&memory_type, <void*>&is_managed, <void*>&start, <void*>&size, <void*>&pool
        ]
        cdef bint pushed = enter(self.context)
        leave(pushed, cu.cuPointerGetAttributes(5, names, values, span.start))
        if is_managed or not (memory_type or pool):
            return PAGEABLE
        return PINNED if pool or span.end - start <= size else PARTLY_PINNED

    def hold(self, value):
        """Keep `value` alive until the work queued so far is done."""
        self.hold_memory((value,), 0, Span(0, 0))

    cdef int hold_memory(self, tuple objects, int64_t nbytes, Span host_written) except -1:
        # A graph runs any number of times, so only its maker knows when its memory may go.
        if not self.is_capturing():
            sizes = [nbytes] + [0] * (len(objects) - 1)
            hold(self.device, self.handle, list(objects), sizes, host_written)
        return 0

    cpdef record(self, Event event):
        if event is None:
            raise TypeError("expected an Event, got None")
        event.record(<void*>self.handle)

    cpdef bint is_capturing(self) except -1:
        cdef int state = 0
        if self.handle <= LEGACY_STREAM:
            return False  # the legacy stream cannot be captured
        cdef bint pushed = enter(self.context)
        leave(pushed, cu.cuStreamIsCapturing(<void*>self.handle, &state))
        return state != 0

    cpdef wait(self):
        """Wait for the work queued so far."""
        wait_for_stream(self.context, self.handle)
        release_finished()
