"""Rings of staging memory for transfers: pinned on the host, and on each GPU.

A ring grows a block at a time up to its bound, and is kept for later transfers.
"""

import threading
import weakref
from collections.abc import Callable
from logging import Logger
from typing import Any

from restride import _holds
from restride._cuda import driver, memory
from restride._driver import Event
from restride._launch import Queue
from restride._plan.transfer import TransferTuning

# Enough to keep the bus busy. Only an upload that must not wait takes more.
SLOTS_IN_FLIGHT = 3
# The bounds of the rings of short, small and large chunks: under 256 MiB for each side of a GPU.
RING_BYTES = (16 << 20, 36 << 20, 192 << 20)
_SLOT_ALIGNMENT = 256
_PINNED_FOR_ALL_GPUS = 1
_PER_THREAD_STREAM = 2

Allocator = Callable[[int], tuple[object, int]]


class Slot:
    __slots__ = ("address", "event", "stream")

    def __init__(self, address: int, event: Event) -> None:
        self.address = address
        self.event = event
        # The handle of the stream that may still be using the slot, until `event` is done.
        self.stream: int | None = None


class Ring:
    def __init__(
        self, place: str, slot_bytes: int, per_block: int, max_bytes: int, allocate: Allocator
    ) -> None:
        self._place = place
        self._slot_bytes = -(-slot_bytes // _SLOT_ALIGNMENT) * _SLOT_ALIGNMENT
        self._per_block = per_block
        self._max_blocks = max(1, max_bytes // (self._slot_bytes * per_block))
        self._allocate = allocate
        self._blocks: list[object] = []
        self._idle: list[Slot] = []  # longest idle first
        self._changed = threading.Condition(threading.Lock())
        # The finalizer keeps the blocks alive until the GPU has finished with them.
        weakref.finalize(self, _wait_for, self._idle, self._blocks).atexit = False

    @property
    def nbytes(self) -> int:
        return len(self._blocks) * self._per_block * self._slot_bytes

    def take(
        self, queue: Queue, must: bool, runs_ahead: bool, logger: Logger | None
    ) -> Slot | None:
        """A slot that `queue` may use. Unless it `must`, it gives up if others hold them all."""
        with self._changed:
            while (slot := self._choose(queue, runs_ahead, logger)) is None:
                if not must:
                    return None
                self._changed.wait()
            self._idle.remove(slot)
        try:
            if slot.stream is not None and not self._is_ordered(slot, queue):
                slot.event.wait()
        except BaseException:
            self._put(slot)
            raise
        return slot

    def give_back(self, slot: Slot, queue: Queue | None) -> None:
        """The slot is free once the work now on `queue` is done."""
        slot.stream = None if queue is None else queue.handle
        try:
            if queue is not None:
                queue.record(slot.event)
        finally:
            self._put(slot)

    def _put(self, slot: Slot) -> None:
        with self._changed:
            self._idle.append(slot)
            self._changed.notify()

    def _is_ordered(self, slot: Slot, queue: Queue) -> bool:
        """Only streams touch device memory, and each does so in order."""
        return self._place != "cpu" and slot.stream == queue.handle != _PER_THREAD_STREAM

    def _choose(self, queue: Queue, runs_ahead: bool, logger: Logger | None) -> Slot | None:
        busy_streams = set()
        for slot in self._idle:
            if slot.stream is None or self._is_ordered(slot, queue):
                return slot
            if slot.stream not in busy_streams:
                if slot.event.is_done():
                    slot.stream = None
                    return slot
                busy_streams.add(slot.stream)

        ours = [slot for slot in self._idle if slot.stream == queue.handle]
        if (runs_ahead or len(ours) < SLOTS_IN_FLIGHT) and self._grow(queue.device, logger):
            return self._idle[-1]
        return next(iter(ours or self._idle), None)

    def _grow(self, device_id: int, logger: Logger | None) -> bool:
        if len(self._blocks) == self._max_blocks:
            return False
        size = self._per_block * self._slot_bytes
        if logger is not None:
            logger.debug("Allocating %d bytes on %s for staging", size, self._place)
        try:
            block, start = self._allocate(size)
        except MemoryError:
            if not self._blocks:
                raise
            return False
        addresses = range(start, start + size, self._slot_bytes)
        self._idle.extend([Slot(address, Event(device_id)) for address in addresses])
        self._blocks.append(block)
        return True


def _wait_for(slots: list[Slot], blocks: list[object]) -> None:
    for slot in slots:
        if not slot.event.is_done():
            slot.event.wait()


_rings: dict[tuple[int, bool, int], Ring] = {}


def ring_for(
    queue: Queue, on_host: bool, chunk_bytes: int, tuning: TransferTuning, resource: Any
) -> Ring:
    """The shared ring that holds such chunks, or one of the caller's own from `resource`."""
    device_id = queue.device
    sizes = tuning.short_bytes, tuning.min_chunk_bytes, tuning.max_chunk_bytes
    size_class = (chunk_bytes > sizes[0]) + (chunk_bytes > sizes[1])
    slot_bytes = sizes[size_class]
    if resource is None and (ring := _rings.get((device_id, on_host, slot_bytes))):
        return ring

    place = "cpu" if on_host else f"cuda:{device_id}"
    if resource is not None:

        def from_resource(size: int) -> tuple[object, int]:
            if on_host:
                return memory.allocate_on_host(size, None, resource)
            return memory.allocate(size, device_id, queue.stream, resource)

        return Ring(place, chunk_bytes, 1, sum(RING_BYTES), from_resource)

    def from_driver(size: int) -> tuple[object, int]:
        block = _DriverBlock(size, device_id, on_host)
        return block, block.address

    ring = Ring(
        place, slot_bytes, SLOTS_IN_FLIGHT if on_host else 1, RING_BYTES[size_class], from_driver
    )
    return _rings.setdefault((device_id, on_host, slot_bytes), ring)


class _DriverBlock:
    """Memory that belongs to no stream."""

    def __init__(self, size: int, device_id: int, on_host: bool) -> None:
        with driver.on_device(device_id):
            try:
                if on_host:
                    self.address = int(driver.call("cuMemHostAlloc", size, _PINNED_FOR_ALL_GPUS))
                else:
                    self.address = int(driver.call("cuMemAlloc", size))
            except MemoryError as error:
                place = "pinned host memory" if on_host else f"memory on cuda:{device_id}"
                raise MemoryError(
                    f"a transfer needs {size} bytes of {place} for staging: free some, or pass a "
                    "memory resource to copy_"
                ) from error
        free = "cuMemFreeHost" if on_host else "cuMemFree"
        weakref.finalize(self, _free, free, self.address, device_id).atexit = False


def _free(function: str, address: int, device_id: int) -> None:
    with driver.on_device(device_id):
        driver.call(function, address)


def reserved_bytes(on_host: bool) -> int:
    return sum(ring.nbytes for (_, side, _), ring in list(_rings.items()) if side == on_host)


def release() -> None:
    """A ring that another thread is using goes when that transfer ends."""
    _rings.clear()
    _holds.release_finished()
