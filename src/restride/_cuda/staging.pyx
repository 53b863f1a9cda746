# cython: binding=False, auto_pickle=False
"""Rings of staging memory for transfers: pinned on the host, and on each GPU.

A ring grows a block at a time up to its bound, and is kept for later transfers. This is compiled
because Python code can be interrupted at any line, and a slot lost that way would be lost for good.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals

from restride._base.view cimport HOST, device_name
from restride._cuda.calls cimport PER_THREAD_STREAM
from restride._cuda.holds cimport release_finished

import time
from _thread import allocate_lock

cdef enum:
    # Enough to keep the bus busy. Only an upload that must not wait takes more.
    SLOTS_IN_FLIGHT = 3
    SLOT_ALIGNMENT = 256

# The bounds of the rings of short, small and large chunks: under 256 MiB for each side of a GPU.
RING_BYTES = (16 << 20, 36 << 20, 192 << 20)

cdef double RETRY_PAUSE = 0.0002
cdef dict shared_rings = {}


@cython.final
cdef class Slot:
    pass


@cython.final
cdef class Ring:
    def __cinit__(self):
        self.lock = allocate_lock()
        self.blocks, self.idle = [], []

    def __del__(self):
        # The blocks must outlast the GPU's use of them.
        cdef Slot slot
        for slot in self.idle:
            if not slot.event.is_done():
                slot.event.wait()

    cdef Slot take(self, Queue queue, bint must, bint runs_ahead, object logger):
        cdef Slot slot
        while True:
            with self.lock:
                slot = choose(self, queue, runs_ahead, logger)
                if slot is not None:
                    self.idle.remove(slot)
                    break
            if not must:
                return None
            time.sleep(RETRY_PAUSE)
            PyErr_CheckSignals()
        try:
            if slot.is_queued and not is_ordered(self, slot, queue):
                slot.event.wait()
        except BaseException:
            self.idle.append(slot)
            raise
        return slot

    cdef int give_back(self, Slot slot, Queue queue) except -1:
        slot.is_queued = queue is not None
        try:
            if queue is not None:
                slot.stream = queue.handle
                queue.record(slot.event)
        finally:
            self.idle.append(slot)  # without the lock, since a wait for it can be interrupted
        return 0


# Only streams touch device memory, and each does so in order.
cdef inline bint is_ordered(Ring ring, Slot slot, Queue queue) noexcept:
    return ring.place != HOST and slot.stream == queue.handle != PER_THREAD_STREAM


cdef Slot choose(Ring ring, Queue queue, bint runs_ahead, logger):
    cdef Slot slot
    cdef set busy_streams = set()
    cdef list idle = ring.idle[:], ours = []
    for slot in idle:
        if not slot.is_queued or is_ordered(ring, slot, queue):
            return slot
        if slot.stream not in busy_streams:
            if slot.event.is_done():
                slot.is_queued = False
                return slot
            busy_streams.add(slot.stream)
        if slot.stream == queue.handle:
            ours.append(slot)

    if runs_ahead or len(ours) < SLOTS_IN_FLIGHT:
        slot = grow(ring, queue, logger)
        if slot is not None:
            return slot
    return (ours or idle or [None])[0]


# Returns one of the new slots, or None if there is no room for more.
cdef Slot grow(Ring ring, Queue queue, logger):
    if len(ring.blocks) == ring.max_blocks:
        return None
    from restride._cuda import memory

    size = ring.per_block * ring.slot_bytes
    cdef bint on_host = ring.place == HOST
    if logger is not None:
        logger.debug("Allocating %d bytes on %s for staging", size, device_name(ring.place))
    try:
        block, start = memory.allocate_staging(size, queue, on_host, ring.resource)
    except MemoryError:
        if not ring.blocks:
            raise
        return None
    cdef list slots = [Slot() for _ in range(ring.per_block)]
    cdef Slot slot = None
    for index, slot in enumerate(slots):
        slot.address, slot.event = start + index * ring.slot_bytes, Event(queue.device)
    ring.blocks.append(block)
    ring.idle.extend(slots)
    return slot


cdef Ring new_ring(int place, int64_t slot_bytes, int64_t per_block, int64_t max_bytes, resource):
    cdef Ring ring = Ring()
    ring.place, ring.per_block, ring.resource = place, per_block, resource
    ring.slot_bytes = (slot_bytes + SLOT_ALIGNMENT - 1) // SLOT_ALIGNMENT * SLOT_ALIGNMENT
    ring.max_blocks = max(1, max_bytes // (ring.slot_bytes * per_block))
    return ring


cdef Ring ring_for(Queue queue, bint on_host, int64_t chunk_bytes, object tuning, object resource):
    cdef int place = HOST if on_host else queue.device
    if resource is not None:
        return new_ring(place, chunk_bytes, 1, sum(RING_BYTES), resource)
    sizes = tuning.short_bytes, tuning.min_chunk_bytes, tuning.max_chunk_bytes
    size_class = (chunk_bytes > sizes[0]) + (chunk_bytes > sizes[1])
    key = queue.device, on_host, sizes[size_class]
    ring = shared_rings.get(key)
    if ring is None:
        per_block = SLOTS_IN_FLIGHT if on_host else 1
        ring = new_ring(place, sizes[size_class], per_block, RING_BYTES[size_class], None)
        ring = shared_rings.setdefault(key, ring)
    return ring


def reserved_bytes(bint on_host):
    cdef Ring ring
    total = 0
    for ring in shared_rings.copy().values():
        if (ring.place == HOST) == on_host:
            total += len(ring.blocks) * ring.per_block * ring.slot_bytes
    return total


def release():
    """A ring that another thread is using goes when that transfer ends."""
    shared_rings.clear()
    release_finished()
