"""The C library's memory copy, on one thread or on several."""

import ctypes
import threading
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

import numpy as np
from numpy.typing import NDArray

_PAGE_BYTES = 4096

_Copy = Callable[[], object]


def single_memcpy(dst: NDArray[np.uint8], src: NDArray[np.uint8]) -> _Copy:
    """Return a call that copies `src` to `dst` without the GIL, and keeps both alive."""
    dst_pointer, src_pointer = (array.ctypes.data_as(ctypes.c_void_p) for array in (dst, src))
    return partial(ctypes.memmove, dst_pointer, src_pointer, dst.size)


class MemcpyTeam:
    """Threads that outlive each copy, so that starting them is never timed."""

    def __init__(self, threads: int) -> None:
        self._inboxes: list[SimpleQueue[_Copy | None]] = [SimpleQueue() for _ in range(threads - 1)]
        self._finished: SimpleQueue[None] = SimpleQueue()
        self._workers = [
            threading.Thread(target=self._work, args=(inbox,), daemon=True)
            for inbox in self._inboxes
        ]
        for worker in self._workers:
            worker.start()

    def memcpy(self, dst: NDArray[np.uint8], src: NDArray[np.uint8]) -> _Copy:
        """Return a call that copies one contiguous part on each thread, the caller's included."""
        pages = -(-dst.size // _PAGE_BYTES)
        part_bytes = -(-pages // (len(self._workers) + 1)) * _PAGE_BYTES
        own, *others = (
            single_memcpy(dst[start : start + part_bytes], src[start : start + part_bytes])
            for start in range(0, dst.size, part_bytes)
        )

        def copy() -> None:
            for inbox, part in zip(self._inboxes, others, strict=False):
                inbox.put(part)
            own()
            for _ in others:
                self._finished.get()

        return copy

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)
        for worker in self._workers:
            worker.join()

    def _work(self, inbox: SimpleQueue[_Copy | None]) -> None:
        while (part := inbox.get()) is not None:
            part()
            del part  # Or the arrays would live on into the next case.
            self._finished.put(None)
