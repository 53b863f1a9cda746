# cython: auto_pickle=False, binding=False
"""Keeps memory alive under queued GPU work, even if the caller drops every reference to it.

A thread lets go of it soon after the work ends, so that it does not wait for restride's next call.
A critical section on `devices` guards the state here. Like the GIL, it is given up during a wait,
so nothing may wait between a look at a hold and the change to it.
"""

cimport cython

from restride._cuda.calls cimport (
    FORBIDDEN, LEGACY_STREAM, PER_THREAD_STREAM, capture_of, relax, unrelax,
)

import atexit
import time
from _thread import allocate_lock
from collections import deque

cdef enum:
    MAX_SPARE_EVENTS = 1024
    # A stream may pin this fraction of its device's memory before its caller has to wait. Without
    # a limit, a loop that runs ahead of the GPU would pin every temporary that it makes.
    HELD_MEMORY_DIVISOR = 16
    UNLIMITED_HOLDS = 2

cdef double FIRST_PAUSE = 0.001, LONGEST_PAUSE = 0.02, EXIT_WAIT = 1.0


cdef class Block:
    cdef object stand_in(self, uintptr_t stream):
        return self

    cdef object use_at_home(self, uintptr_t stream, object mark):
        return None


@cython.final
@cython.internal
cdef class Hold:
    cdef Event event
    cdef list owners
    cdef list counted  # the ids of the owners that no earlier hold on the stream has counted
    cdef int64_t nbytes  # what those keep alive
    cdef Span host_written


@cython.final
@cython.internal
cdef class Device:
    cdef dict streams  # a Backlog for each handle that has unfinished work
    cdef object spare_events  # oldest first
    cdef int64_t max_held_bytes

    def __cinit__(self, int device):
        from restride._cuda import driver

        self.streams = {}
        self.spare_events = deque()
        self.max_held_bytes = driver.total_memory(device) // HELD_MEMORY_DIVISOR


@cython.final
@cython.internal
cdef class Backlog:
    cdef object holds  # oldest first
    cdef set counted
    cdef int64_t nbytes

    def __cinit__(self):
        self.holds, self.counted = deque(), set()


cdef dict devices = {}
cdef int64_t hold_count = 0, download_count = 0
cdef object alarm = None  # a lock that the releasing thread sleeps on while nothing is held
cdef bint is_exiting = False


cdef Event hold(int device_id, uintptr_t stream, list owners, list sizes, Span host_written):
    cdef Py_ssize_t n
    for n in reversed(range(len(owners))):
        if isinstance(owners[n], Block):
            owners[n] = (<Block>owners[n]).stand_in(stream)
            if owners[n] is None:
                del owners[n], sizes[n]
    if not owners:
        return None
    with cython.critical_section(devices):
        return add_hold(device_id, stream, owners, sizes, host_written)


cdef Event add_hold(int device_id, uintptr_t stream, list owners, list sizes, Span host_written):
    global hold_count, download_count
    cdef Device device = devices.get(device_id)
    if device is None:
        device = devices.setdefault(device_id, Device(device_id))
    cdef Backlog backlog = device.streams.get(stream)
    cdef bint is_download = host_written.start != host_written.end
    cdef Hold held
    if backlog is not None and backlog.holds and stream != PER_THREAD_STREAM:
        held = backlog.holds[-1]
        if not is_download and same_objects(held.owners, owners):
            held.event.record(<void*>stream)
            return held.event

    held = Hold()
    held.event = spare_event(device) or Event(device_id)
    held.event.record(<void*>stream)
    held.owners, held.counted, held.host_written = owners, [], host_written
    backlog = device.streams.get(stream)
    if backlog is None:
        backlog = device.streams.setdefault(stream, Backlog())
    for owner, size in zip(owners, sizes):
        key = <uintptr_t><void*>owner
        if key not in backlog.counted:
            backlog.counted.add(key)
            held.counted.append(key)
            held.nbytes += size
    backlog.holds.append(held)
    backlog.nbytes += held.nbytes
    download_count += is_download
    hold_count += 1
    if hold_count == 1 or alarm is None:
        wake_releaser()

    while backlog.nbytes > device.max_held_bytes and len(backlog.holds) > UNLIMITED_HOLDS:
        (<Hold>backlog.holds[0]).event.wait()
        release_from(device, backlog)
    return held.event


cdef Event spare_event(Device device):
    while device.spare_events:
        event = device.spare_events.popleft()
        if count_references(<PyObject*>event) == 1:  # Otherwise a ledger has it as a read.
            return event
    return None


cdef bint same_objects(list a, list b) noexcept:
    if len(a) != len(b):
        return False
    for i in range(len(a)):
        if a[i] is not b[i]:
            return False
    return True


cdef int wait_for_host_writes(Span span) except -1:
    cdef Device device
    cdef Backlog backlog
    cdef Hold held
    with cython.critical_section(devices):
        if download_count == 0:
            return 0
        for device in list(devices.values()):
            for backlog in list(device.streams.values()):
                for held in list(backlog.holds):
                    if held.host_written.start < span.end and span.start < held.host_written.end:
                        held.event.wait()
    return 0


cpdef release_finished():
    """Let go of all that finished work was keeping alive."""
    cdef Device device
    cdef Backlog backlog
    with cython.critical_section(devices):
        if hold_count == 0:
            return
        for device_id, device in list(devices.items()):
            # An owner may free on the legacy stream, which would end the capture that forbids that.
            if device.streams and is_forbidden(device_id):
                continue
            for stream, backlog in list(device.streams.items()):
                release_from(device, backlog)
                if not backlog.holds and device.streams.get(stream) is backlog:
                    del device.streams[stream]


cdef bint is_forbidden(int device) except -1:
    try:
        return capture_of(device, LEGACY_STREAM) == FORBIDDEN
    except RuntimeError:
        return False  # The device has failed.


def wait_for_all():
    """Wait for all work that keeps something alive, and let go of that."""
    cdef Device device
    cdef Backlog backlog
    with cython.critical_section(devices):
        for device in list(devices.values()):
            for backlog in list(device.streams.values()):
                if backlog.holds:
                    (<Hold>backlog.holds[-1]).event.wait()
    release_finished()


cdef int release_from(Device device, Backlog backlog) except -1:
    global hold_count, download_count
    cdef Hold held
    while backlog.holds and (<Hold>backlog.holds[0]).event.is_done():
        held = backlog.holds.popleft()
        backlog.nbytes -= held.nbytes
        backlog.counted.difference_update(held.counted)
        download_count -= held.host_written.start != held.host_written.end
        hold_count -= 1
        if len(device.spare_events) < MAX_SPARE_EVENTS:
            device.spare_events.append(held.event)
        # Last, as a destructor may run any code and let other threads in.
        mode = relax()
        held.owners = None
        unrelax(mode)
    return 0


cdef int wake_releaser() except -1:
    global alarm
    if alarm is None:
        lock = alarm = allocate_lock()
        try:
            start_releaser(lock)
        except RuntimeError:
            alarm = None  # No thread can start now. Waits and allocations release too.
        except BaseException:
            alarm = None  # A signal's handler has raised. The next hold tries again.
            raise
    elif alarm.locked():
        alarm.release()
    return 0


cdef int start_releaser(lock) except -1:
    import threading

    thread = threading.Thread(None, _release, "restride-release", (lock,), daemon=True)
    thread.start()
    atexit.register(_stop_releaser, thread)
    return 0


def _release(lock):
    cdef double pause
    while not is_exiting and lock is alarm and lock.acquire():
        pause = FIRST_PAUSE
        while hold_count and not is_exiting:
            time.sleep(pause)
            release_finished()
            pause = min(1.5 * pause, LONGEST_PAUSE)


# Python ends a daemon thread wherever it is, and inside a C++ destructor that aborts the process.
# What is still held is never freed, so queued work keeps its memory to the end.
def _stop_releaser(thread):
    global is_exiting
    with cython.critical_section(devices):
        is_exiting = True
        wake_releaser()
    thread.join(EXIT_WAIT)
