# cython: auto_pickle=False
"""Orders CUDA streams after one another with events, without blocking the host.

Two streams are ordered only if both are in the same graph capture, or neither is in any. An event
that crossed that border would end the capture with an error, unless the stream that it brings in
is joined back, as after `Mark.share_capture`.
"""

cimport cython
from cpython.pystate cimport PyThreadState, PyThreadState_Get

from restride._cuda.calls cimport (
    FORBIDDEN, LEGACY_STREAM, PER_THREAD_STREAM, capture_of, cu, enter, leave, primary_context,
    wait_for_stream,
)
from restride._cuda.launch cimport note_use, stream_handle

cdef extern from "Python.h":
    uint64_t PyThreadState_GetID(PyThreadState*)

cdef dict spare_links = {}  # an Event for each device


cdef inline uint64_t thread_of(uintptr_t handle) noexcept:
    # Unlike a thread's ident, this is never used twice.
    return PyThreadState_GetID(PyThreadState_Get()) if handle == PER_THREAD_STREAM else 0


cdef Event record(int device, uintptr_t stream, Event event=None):
    note_use(device, stream)
    event = event or Event(device)
    event.record(<void*>stream)
    return event


cdef int hold_back(int device, uintptr_t stream, Event event) except -1:
    note_use(device, stream)
    cdef bint pushed = enter(primary_context(device))
    with nogil:
        status = cu.cuStreamWaitEvent(<void*>stream, event.handle, 0)
    return leave(pushed, status)


# Asking whether the first stream is idle would cost twice as much as linking it.
cdef int order(int first_device, uintptr_t first, int then_device, uintptr_t then) except -1:
    if first == then and first_device == then_device:
        return 0
    capture = capture_of(first_device, first)
    if capture == FORBIDDEN or capture != capture_of(then_device, then):
        return 0
    if capture:
        return hold_back(then_device, then, record(first_device, first))
    # A wait is for the record before it, so the event can serve again at once.
    event = record(first_device, first, spare_links.pop(first_device, None))
    hold_back(then_device, then, event)
    spare_links[first_device] = event
    return 0


cdef uintptr_t protocol_handle(object stream) except 0:
    return stream_handle(stream) or LEGACY_STREAM


cdef Mark mark_stream(int device, object stream, bint lasting):
    cdef Mark mark
    handle = protocol_handle(stream)
    # The stream behind a bare handle may be destroyed, and the per-thread one is another stream in
    # another thread.
    if handle == PER_THREAD_STREAM or (
        not lasting and handle != LEGACY_STREAM and isinstance(stream, int)
    ):
        mark = mark_by_event(device, handle, None)
    else:
        mark = Mark.__new__(Mark)
        mark.handle, mark.device = handle, device
    mark.stream = stream
    return mark


cdef Mark mark_by_event(int device, uintptr_t handle, Event event):
    cdef Mark mark = Mark.__new__(Mark)
    mark.handle, mark.device, mark.thread = handle, device, thread_of(handle)
    if event is None:
        mark.capture = capture_of(device, handle)
        event = record(device, handle)
    mark.event = event
    return mark


cdef Mark mark_again(Mark previous, int device, object stream):
    if (
        previous is None or previous.stream is not stream or previous.device != device
        or previous.event is not None or isinstance(stream, int)
    ):
        return mark_stream(device, stream, False)
    cdef Mark mark = Mark.__new__(Mark)
    mark.stream, mark.handle, mark.device = stream, previous.handle, device
    return mark


cdef bint raises_for_handle(object stream) except -1:
    try:
        protocol_handle(stream)
    except Exception:
        return True
    return False


cdef bint drain_if_closed(Mark mark) except -1:
    """Whether the stream was closed under us. If so, waits for all that it may have left."""
    try:
        if mark.handle == LEGACY_STREAM or protocol_handle(mark.stream) == mark.handle:
            return False
    except Exception:
        # Some libraries' closed streams raise, and others report a null handle.
        if not raises_for_handle(mark.stream):
            raise  # It came from a signal's handler.
    cdef bint pushed = enter(primary_context(mark.device))
    with nogil:
        status = cu.cuCtxSynchronize()
    leave(pushed, status)
    mark.handle = LEGACY_STREAM
    return True


@cython.final
@cython.freelist(8)
cdef class Mark:
    """Unfinished work on a stream, which others can be made to wait for."""

    cdef bint is_on(self, int device, uintptr_t handle) noexcept:
        return (
            self.handle == (handle or LEGACY_STREAM) and self.device == device
            and self.thread == thread_of(handle)
        )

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
            hold_back(device, handle, record(self.device, self.handle))
        return 0

    cdef int precede(self, int device, object stream) except -1:
        """Makes later work on `stream` wait for the marked work."""
        if self.event is None and stream is self.stream and device == self.device:
            return 0
        handle = protocol_handle(stream)
        if self.is_on(device, handle):
            return 0
        if self.event is not None:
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
        if self.event is not None:
            if not self.capture:
                self.event.wait()
            return 0
        if drain_if_closed(self) or capture_of(self.device, self.handle):
            return 0
        return wait_for_stream(primary_context(self.device), self.handle)

    cdef uintptr_t lasting_handle(self) except 0:
        """A stream that holds the marked work, and lives at least as long as this mark."""
        if self.event is None:
            drain_if_closed(self)
            return self.handle
        self.precede(self.device, 0)
        return LEGACY_STREAM
