"""Buffers, clock and plain copy on the CPU."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from restride._bench.machine import processor_name
from restride._bench.memcpy import MemcpyTeam, single_memcpy
from restride._bench.reference import written_bits
from restride._bench.timing import Timer, Trial, wall_timer
from restride._bench.workloads import Workload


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
        case = workload.case
        self._written_bits = written_bits(case)
        self.dst_bytes = np.empty(case.dst_offset + expected.size, np.uint8)[case.dst_offset :]
        self.dst = self.dst_bytes.view(case.dtype).reshape(case.dst_base)[case.dst_index]
        self._poison()  # Touches every page.

    def plain_copies(self) -> dict[str, Timer]:
        # The case's source may be smaller than its destination; the expected result never is.
        size = self.workload.case.dst_bytes
        dst, src = self.dst_bytes.base[:size], self.expected[:size]  # type: ignore[index]
        copies = {"one_thread": single_memcpy(dst, src)}
        if self.device.threads > 1:
            copies["all_threads"] = self.device.team.memcpy(dst, src)
        return {name: wall_timer(copy) for name, copy in copies.items()}

    def trial(self, copy: Callable[[], object]) -> Trial:
        """Wrap a call that writes to `dst`."""
        return Trial(wall_timer(copy), self._poison, lambda: self.dst_bytes)

    def _poison(self) -> None:
        np.bitwise_xor(self.expected, self._written_bits, out=self.dst_bytes)
