"""Buffers, clock and plain copy on the CPU."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from restride._bench.machine import processor_name
from restride._bench.memcpy import MemcpyTeam, single_memcpy
from restride._bench.timing import Timer, Trial, wall_timer
from restride._bench.workloads import Workload, as_bytes


class HostDevice:
    """What lasts from one case to the next."""

    def __init__(self, threads: int) -> None:
        self.name = processor_name()
        self.threads = threads
        self.team = MemcpyTeam(threads)

    def stage(self, workload: Workload, expected: NDArray[np.uint8]) -> "HostStage":
        return HostStage(self, workload, expected)

    def close(self) -> None:
        self.team.close()


class HostStage:
    """One case's buffers, shared by every library that can write to foreign memory."""

    def __init__(self, device: HostDevice, workload: Workload, expected: NDArray[np.uint8]) -> None:
        self.device = device
        self.workload = workload
        self.expected = expected
        self.dst = np.empty(workload.case.dst_shape, workload.case.dtype)
        self.dst_bytes = as_bytes(self.dst)
        self._poison()  # Touches every page.

    def plain_copies(self) -> dict[str, Timer]:
        # The case's source may be smaller than its destination; the expected result never is.
        copies = {"one_thread": single_memcpy(self.dst_bytes, self.expected)}
        if self.device.threads > 1:
            copies["all_threads"] = self.device.team.memcpy(self.dst_bytes, self.expected)
        return {name: wall_timer(copy) for name, copy in copies.items()}

    def trial(self, copy: Callable[[], object]) -> Trial:
        """Wrap a call that writes to `dst`."""
        return Trial(wall_timer(copy), self._poison, lambda: self.dst_bytes)

    def _poison(self) -> None:
        np.invert(self.expected, out=self.dst_bytes)
