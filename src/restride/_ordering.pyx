# cython: auto_pickle=False
"""Orders CUDA streams after one another with events, without blocking the host.

Two streams are ordered only if both are in the same graph capture, or neither is in any. An event
that crossed that border would end the capture with an error, unless the stream that it brings in
is joined back, as after `Mark.share_capture`.
"""

cimport cython
from libc.stdint cimport UINT64_MAX

from restride._launch import stream_handle

cdef enum:
    EVENT_DISABLE_TIMING = 2
    ERROR_STREAM_CAPTURE_IMPLICIT = 906

ctypedef int (*Synchronize)() noexcept nogil
ctypedef int (*UseHandle)(void*) noexcept nogil
ctypedef int (*PopContext)(void**) noexcept nogil
ctypedef int (*CreateEvent)(void**, unsigned) noexcept nogil
ctypedef int (*RecordEvent)(void*, void*) noexcept nogil
ctypedef int (*WaitEvent)(void*, void*, unsigned) noexcept nogil
ctypedef int (*GetCapture)(void*, int*, uint64_t*, void*, void*, void*) noexcept nogil

cdef Synchronize synchronize_context
cdef UseHandle push_context, destroy_event, synchronize_event, synchronize_stream
cdef PopContext pop_context
cdef CreateEvent create_event
cdef RecordEvent record_event
cdef WaitEvent wait_event
cdef GetCapture get_capture
cdef dict contexts = {}


cdef object driver():
    from restride._cuda import driver
    return driver


cdef void* find(str name) except NULL:
    return <void*><uintptr_t>driver().function_address(name)


cdef int find_functions() except -1:
    global synchronize_context, push_context, destroy_event, synchronize_event, synchronize_stream
    global pop_context, create_event, record_event, wait_event, get_capture
    push_context = <UseHandle>find("cuCtxPushCurrent")
    pop_context = <PopContext>find("cuCtxPopCurrent")
    synchronize_context = <Synchronize>find("cuCtxSynchronize")
    create_event = <CreateEvent>find("cuEventCreate")
    destroy_event = <UseHandle>find("cuEventDestroy")
    record_event = <RecordEvent>find("cuEventRecord")
    synchronize_event = <UseHandle>find("cuEventSynchronize")
    get_capture = <GetCapture>find("cuStreamGetCaptureInfo")
    synchronize_stream = <UseHandle>find("cuStreamSynchronize")
    wait_event = <WaitEvent>find("cuStreamWaitEvent")
    return 0


cdef int enter(int device) except -1:
    context = contexts.get(device)
    if context is None:
        context = driver().primary_context(device)
        find_functions()
        contexts[device] = context
    return check(push_context(<void*><uintptr_t>context))


cdef int leave(int status) except -1:
    cdef void* popped
    pop_context(&popped)
    return check(status)


cdef int check(int status) except -1:
    if status != 0:
        driver().raise_error(status)
    return 0


cdef uint64_t capture_of(int device, uintptr_t stream) except? 1:
    """0 outside capture; UINT64_MAX for the legacy stream while a capture forbids its use."""
    cdef int capturing = 0
    cdef uint64_t capture = 0
    enter(device)
    status = get_capture(<void*>stream, &capturing, &capture, NULL, NULL, NULL)
    leave(0 if status == ERROR_STREAM_CAPTURE_IMPLICIT else status)
    if status == ERROR_STREAM_CAPTURE_IMPLICIT:
        return UINT64_MAX
    return capture + 1 if capturing else 0


cdef void* record(int device, uintptr_t stream) except NULL:
    cdef void* event = NULL
    enter(device)
    with nogil:
        status = create_event(&event, EVENT_DISABLE_TIMING)
        if status == 0:
            status = record_event(event, <void*>stream)
            if status != 0:
                destroy_event(event)
    leave(status)
    return event


cdef int hold_back(int device, uintptr_t stream, void* event) except -1:
    enter(device)
    with nogil:
        status = wait_event(<void*>stream, event, 0)
    return leave(status)


cdef int order(int first_device, uintptr_t first, int then_device, uintptr_t then) except -1:
    if first == then and first_device == then_device:
        return 0
    capture = capture_of(first_device, first)
    if capture == UINT64_MAX or capture != capture_of(then_device, then):
        return 0
    return link(first_device, first, then_device, then)


cdef int link(int first_device, uintptr_t first, int then_device, uintptr_t then) except -1:
    event = record(first_device, first)
    try:
        return hold_back(then_device, then, event)
    finally:
        destroy_event(event)


cdef uintptr_t protocol_handle(object stream) except 0:
    return <uintptr_t>stream_handle(stream) or LEGACY_STREAM


cdef Mark mark_stream(int device, object stream, bint lasting):
    cdef Mark mark = Mark.__new__(Mark)
    mark.stream = stream
    mark.handle = protocol_handle(stream)
    mark.device = device
    # The stream behind a bare handle may be destroyed, and the per-thread one is another stream in
    # another thread.
    if mark.handle == PER_THREAD_STREAM or (
        not lasting and mark.handle != LEGACY_STREAM and isinstance(stream, int)
    ):
        mark.capture = capture_of(device, mark.handle)
        mark.event = record(device, mark.handle)
    return mark


cdef bint drain_if_closed(Mark mark) except -1:
    """Whether the stream was closed under us. If so, waits for all that it may have left."""
    try:
        if protocol_handle(mark.stream) == mark.handle:
            return False
    except Exception:
        pass  # Some libraries' closed streams raise, and others report a null handle.
    enter(mark.device)
    with nogil:
        status = synchronize_context()
    leave(status)
    mark.stream, mark.handle = 0, LEGACY_STREAM
    return True


@cython.final
@cython.freelist(8)
cdef class Mark:
    """Unfinished work on a stream, which others can be made to wait for."""

    def __dealloc__(self):
        if self.event != NULL:
            destroy_event(self.event)

    cdef int share_capture(self, int device, object stream) except -1:
        """Brings `stream` into any capture that the marked stream is in. `follow` must come later.

        Otherwise work on it would run now, and be missing from the graph.
        """
        if stream is self.stream or self.handle == LEGACY_STREAM:
            return 0
        handle = protocol_handle(stream)
        if handle == self.handle or not capture_of(self.device, self.handle):
            return 0
        if handle == LEGACY_STREAM:
            raise ValueError(
                "an array's stream is capturing a CUDA graph, which work on the default stream "
                "cannot join: pass the capturing stream as stream="
            )
        if not capture_of(device, handle):
            link(self.device, self.handle, device, handle)
        return 0

    cdef int precede(self, int device, object stream) except -1:
        """Makes later work on `stream` wait for the marked work."""
        if self.event == NULL and stream is self.stream and device == self.device:
            return 0
        handle = protocol_handle(stream)
        if handle == self.handle != PER_THREAD_STREAM and device == self.device:
            return 0
        if self.event != NULL:
            if capture_of(device, handle) == self.capture:
                hold_back(device, handle, self.event)
        elif not drain_if_closed(self):
            order(self.device, self.handle, device, handle)
        return 0

    cdef int follow(self, int device, object stream) except -1:
        """Makes later work on the marked stream, which must still exist, wait for `stream`."""
        if stream is self.stream and device == self.device:
            return 0
        return order(device, protocol_handle(stream), self.device, self.handle)

    cdef int wait(self) except -1:
        """Blocks until the marked work is done. Captured work has not been started."""
        cdef int status
        if self.event != NULL:
            if self.capture:
                return 0
        elif drain_if_closed(self) or capture_of(self.device, self.handle):
            return 0
        enter(self.device)
        with nogil:
            if self.event != NULL:
                status = synchronize_event(self.event)
            else:
                status = synchronize_stream(<void*>self.handle)
        return leave(status)

    cdef uintptr_t lasting_handle(self) except 0:
        """A stream that holds the marked work, and lives at least as long as this mark."""
        if self.event == NULL:
            drain_if_closed(self)
            return self.handle
        self.precede(self.device, 0)
        return LEGACY_STREAM
