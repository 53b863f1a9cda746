# cython: binding=False, auto_pickle=False
"""Memory from the driver's pool, which may be dropped on any thread and at any time.

A block is freed in the order of its home, the stream that allocated it. Where that would disturb a
graph capture, or the home cannot be reached, the block is parked until a later allocation finds it
out of use. The pool would have kept the memory meanwhile anyway.

Borrowed memory can have a home too. One hold when it is dropped then serves all the work there.
"""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t, uintptr_t
from libcpp.atomic cimport atomic

from restride._base.view cimport Span
from restride._cuda.calls cimport (
    FORBIDDEN, Address, capture_of, check, cu, enter, leave, primary_context, relax, unrelax,
    wait_for_stream,
)
from restride._cuda.holds cimport Block, count_references, hold
from restride._cuda.launch cimport Queue
from restride._cuda.ordering cimport Mark, mark_by_event, mark_stream

import atexit
import os
from collections import deque
from types import FunctionType

cdef enum:
    NON_BLOCKING = 1
    DESTRUCTOR_IS_NOT_AWAITED = 1
    MOVE_REFERENCE = 1

cdef dict idle_streams = {}  # one for each GPU, on which nothing is queued but the pool's own work
cdef object parked = deque(), with_graphs = deque()  # leases that could not end yet
cdef bint may_free = True


@atexit.register
def _stop_freeing():
    global may_free
    may_free = False


if hasattr(os, "register_at_fork"):
    def _stop_freeing_in_child():
        if idle_streams:  # Otherwise the child may yet start CUDA for itself.
            _stop_freeing()

    os.register_at_fork(after_in_child=_stop_freeing_in_child)


cdef uintptr_t idle_stream(int device) except 0:
    cdef void* stream = NULL
    if device not in idle_streams:
        pushed = enter(primary_context(device))
        leave(pushed, cu.cuStreamCreate(&stream, NON_BLOCKING))
        idle_streams.setdefault(device, <uintptr_t>stream)
    return idle_streams[device]


@cython.final
@cython.internal
@cython.no_gc
cdef class Allocation:
    """What holds and graphs keep alive. When the last of them lets go, no work is using it."""

    cdef Address address  # 0 once it is freed
    cdef int device
    cdef uintptr_t idle_stream
    cdef uint64_t capture  # the one whose graph allocates and frees this at each launch, or 0

    cdef int take(self, size_t size, uintptr_t stream) except -1:
        cdef Address address = 0
        cdef bint pushed = enter(primary_context(self.device))
        with nogil:
            mode = relax()
            status = cu.cuMemAllocAsync(&address, size, <void*>stream)
            unrelax(mode)
        leave(pushed, status)
        self.address = address
        return 0

    def __dealloc__(self):
        if self.address and may_free and not self.capture:
            free(self.device, self.address, self.idle_stream)


# A failure can only be the device's, which the next call reports.
cdef int free(int device, Address address, uintptr_t stream) except -1:
    cdef bint pushed = enter(primary_context(device))
    with nogil:
        mode = relax()
        cu.cuMemFreeAsync(address, <void*>stream)
        unrelax(mode)
    return leave(pushed, 0)


@cython.internal
@cython.no_gc
cdef class Lease:
    """One reason to keep an allocation: the work on its home, or a graph."""

    cdef Allocation allocation
    cdef Mark home  # after restride's last work there. None for a graph.
    cdef bint knows_handle  # whether a bare handle in `home` is sure to be valid
    cdef atomic[bint] graph_is_gone

    # Whether the lease may now be dropped.
    cdef bint end(self) except -1:
        cdef Mark home = self.home
        if home is None:
            return self.graph_is_gone.load()
        if home.event is None:
            # A destructor must run no Python, in which a Ctrl-C would be lost. The streams that
            # can be closed are compiled.
            is_python = type(getattr(type(home.stream), "__cuda_stream__", None)) is FunctionType
            return self.free_on(home.handle if is_python else home.lasting_handle())
        if self.knows_handle and home.is_on(home.device, home.handle) and self.free_on(home.handle):
            return True
        self.knows_handle = False
        return home.capture or home.event.is_done()

    cdef bint free_on(self, uintptr_t stream) except -1:
        cdef int device = self.allocation.device
        if capture_of(device, stream) != self.allocation.capture:
            return self.allocation.capture != 0
        if count_references(<PyObject*>self.allocation) > 1:
            hold(device, stream, [self.allocation], [0], Span(0, 0))
        else:
            address, self.allocation.address = self.allocation.address, 0
            free(device, address, stream)
        return True


@cython.final
@cython.internal
@cython.no_gc
cdef class Loan(Lease):
    """The same for another's memory, in place of an allocation."""

    cdef object owner
    cdef size_t size

    cdef bint free_on(self, uintptr_t stream) except -1:
        if capture_of(self.home.device, stream):
            return False
        hold(self.home.device, stream, [self.owner], [self.size], Span(0, 0))
        return True


cdef int end_or_park(Lease lease) except -1:
    cdef bint has_ended = False
    try:
        has_ended = lease.end()
    except RuntimeError:
        pass  # The device has failed, which the next call reports.
    finally:
        if not has_ended:
            (with_graphs if lease.home is None else parked).append(lease)
    return 0


@cython.final
@cython.no_gc
cdef class PoolBlock(Block):
    """The owner of memory that restride allocated on a GPU. `handle` is its address."""

    cdef readonly uintptr_t handle
    cdef readonly size_t size
    cdef Lease lease
    cdef bint is_scratch

    def __init__(self):
        raise TypeError("a PoolBlock cannot be made directly: use NDBuffer.empty")

    def __dealloc__(self):
        if self.lease is not None and may_free:
            end_or_park(self.lease)

    def forget_stream(self):
        """For a home whose bare handle nobody has promised to keep valid."""
        if self.lease is not None:
            self.lease.knows_handle = False

    cdef object stand_in(self, uintptr_t stream):
        if self.lease is None or (self.is_scratch and self.is_home(stream)):
            return None
        return self.lease.allocation

    cdef object use_at_home(self, uintptr_t stream, object mark):
        if self.lease is None or not self.is_home(stream):
            return None
        if parked:
            end_leases(parked)
        cdef Mark home = self.lease.home, latest = mark
        if home.event is None:
            return home
        if latest is None or latest.event is None or not latest.is_on(home.device, stream):
            latest = mark_by_event(home.device, stream, None)
        if not latest.capture:
            self.lease.home = latest
        return latest

    cdef inline bint is_home(self, uintptr_t stream) noexcept:
        return self.lease.home.is_on(self.lease.home.device, stream)


def allocate(Queue queue not None, size_t size, bint is_scratch):
    """Scratch must be dropped by the call that asks for it, as a graph then frees it too."""
    end_leases(parked)
    end_leases(with_graphs)
    cdef uint64_t capture = capture_of(queue.device, queue.handle)
    if capture == FORBIDDEN:
        raise ValueError(
            "a stream is being captured, which allocating on the default stream would end: pass "
            "the capturing stream as stream="
        )
    cdef Allocation allocation = Allocation()
    allocation.device, allocation.idle_stream = queue.device, idle_stream(queue.device)
    cdef Lease lease = Lease()
    lease.allocation, lease.knows_handle = allocation, True
    if capture and not is_scratch:
        # A graph that allocates more than it frees can be launched only once.
        allocation.take(size, allocation.idle_stream)
        wait_for_stream(queue.context, allocation.idle_stream)
        lend_to_graph(allocation, queue)
    else:
        allocation.capture = capture
        allocation.take(size, queue.handle)
    try:
        lease.home = mark_stream(queue.device, queue.stream, False)
    except BaseException:
        lease.free_on(queue.handle)
        raise
    cdef PoolBlock block = PoolBlock.__new__(PoolBlock)
    block.handle, block.size = allocation.address, size
    block.lease, block.is_scratch = lease, is_scratch
    return block


def borrow(owner, size_t size, Queue queue not None):
    """A block that keeps `owner` for the work on the queue, whose stream must be sure to last."""
    cdef Loan loan = Loan()
    loan.owner, loan.size, loan.home = owner, size, mark_stream(queue.device, queue.stream, True)
    cdef PoolBlock block = PoolBlock.__new__(PoolBlock)
    block.lease = loan
    return block


cdef int end_leases(leases) except -1:
    for _ in range(len(leases)):
        try:
            lease = leases.popleft()
        except IndexError:
            break  # Another thread has the rest.
        end_or_park(lease)
    return 0


# The driver calls this on a thread of its own, once no graph or launch has the memory.
cdef void note_graph_gone(void* flag) noexcept nogil:
    (<atomic[bint]*>flag).store(True)


cdef int lend_to_graph(Allocation allocation, Queue queue) except -1:
    cdef int capturing
    cdef void* graph = NULL
    cdef void* reference = NULL
    cdef Lease lease = Lease()
    lease.allocation = allocation
    lease.graph_is_gone.store(False)
    cdef bint pushed = enter(queue.context)
    try:
        check(cu.cuStreamGetCaptureInfo(<void*>queue.handle, &capturing, NULL, &graph, NULL, NULL))
        check(cu.cuUserObjectCreate(
            &reference, &lease.graph_is_gone, <void*>note_graph_gone, 1, DESTRUCTOR_IS_NOT_AWAITED
        ))
        with_graphs.append(lease)
        return check(cu.cuGraphRetainUserObject(graph, reference, 1, MOVE_REFERENCE))
    finally:
        leave(pushed, 0)
