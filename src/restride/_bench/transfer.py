"""`restride bench --suite transfer`: copies between the host and a GPU, on the host's clock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from restride import NDBuffer
from restride._bench.errors import UsageError, summarize_error
from restride._bench.machine import describe_machine
from restride._bench.progress import Progress
from restride._bench.reference import copy_on_threads, first_difference
from restride._bench.results import Outcome
from restride._bench.runner import open_gpu
from restride._bench.timing import median_seconds, wall_timer
from restride._bench.transfer_cases import PREPARERS, Preparer, TransferCase, transfer_cases
from restride._cuda import driver

if TYPE_CHECKING:
    from restride._bench.cuda import CudaDevice

PEERS = [name for name in PREPARERS if name != "restride"]


@dataclass(frozen=True)
class TransferResult:
    name: str
    direction: str
    bytes: int
    bus_seconds: float
    results: dict[str, Outcome]


def run_transfers(peers: Sequence[str], only: str | None) -> tuple[dict[str, object], list[str]]:
    """Print the table. Returns the JSON report, and the cases that restride got wrong."""
    cases = [case for case in transfer_cases() if fnmatchcase(case.name, only or "*")]
    if not cases:
        raise UsageError(f"no transfer case matches {only!r}; try 'dense-*' or '*-256M'")
    device, libraries = open_gpu(), ["restride", *peers]
    arena = _Arena(device, max(case.base_bytes for case in cases))
    print(f"{device.name}, {device.threads} threads")
    print("GB/s of the array's bytes. The bus is a plain copy from or to pinned memory.\n")
    print(_line("case", ["bus", *libraries, "of bus", "x peers"]), flush=True)

    results, progress = [], Progress(2 * len(cases))
    try:
        for case in cases:
            for direction in ("up", "down"):
                progress.start_case(f"{case.name} {direction}")
                results.append(arena.measure(case, direction, libraries, progress))
                progress.clear()
                print(_row(results[-1]), flush=True)
    finally:
        progress.clear()
        device.close()
    report = {
        "suite": "transfer",
        "machine": {**describe_machine(), "gpu": device.name},
        "threads": device.threads,
        "versions": {name: _version(name) for name in libraries},
        "cases": [asdict(result) for result in results],
    }
    wrong = [each for each in results if each.results["restride"].status != "ok"]
    return report, [f"{each.name} {each.direction}" for each in wrong]


class _Arena:
    """Host memory of both kinds, and random bytes, shared by all cases."""

    def __init__(self, device: CudaDevice, size: int) -> None:
        from cuda.core import LegacyPinnedMemoryResource

        self._device = device
        self._random = np.random.SFC64(seed=0).random_raw(size // 8 + 1).view(np.uint8)
        self._pageable = np.empty(size, np.uint8)
        resource = LegacyPinnedMemoryResource()
        self._pinned = NDBuffer.empty(size, "uint8", "cpu", memory_resource=resource).as_numpy()

    def measure(
        self, case: TransferCase, direction: str, libraries: Sequence[str], progress: Progress
    ) -> TransferResult:
        src = case.view(self._random)
        expected = np.empty(src.nbytes, np.uint8)
        copy_on_threads(expected.view(src.dtype).reshape(src.shape), src, self._device.threads)
        bus_seconds = self._time_bus(expected.size, direction)
        results = {}
        for name in libraries:
            progress.show_step(name)
            try:
                seconds = self._time(PREPARERS[name], case, direction == "up", expected)
            except Exception as error:
                results[name] = Outcome("failed", reason=summarize_error(error))
                continue
            if seconds is None:
                results[name] = Outcome("wrong", reason="differs from NumPy's result")
            else:
                results[name] = Outcome("ok", seconds, bus_seconds / seconds)
        return TransferResult(case.name, direction, expected.size, bus_seconds, results)

    def _time_bus(self, size: int, direction: str) -> float:
        from restride._bench.cuda import DeviceBytes

        memory, stream = DeviceBytes(size, self._device), self._device.stream
        pointers = (memory.pointer, self._pinned.ctypes.data)[:: 1 if direction == "up" else -1]

        def copy() -> None:
            driver.call("cuMemcpyAsync", *pointers, size, stream.handle)
            stream.sync()

        copy()
        return median_seconds(wall_timer(copy))

    def _time(
        self, prepare: Preparer, case: TransferCase, is_upload: bool, expected: NDArray[np.uint8]
    ) -> float | None:
        """None for a wrong result."""
        from restride._bench.cuda import DeviceBytes

        device, size = self._device, case.base_bytes
        base = (self._pinned if case.pinned else self._pageable)[:size]
        memory = DeviceBytes(expected.size, device)
        device.synchronize()
        copy = prepare(device, case.view(base), memory, is_upload)
        copy()
        # The destination starts as the inverse of what it should become.
        if is_upload:
            base[:] = self._random[:size]
            device.upload(memory, np.invert(expected, out=device.host_scratch(expected.size)))
        else:
            np.invert(self._random[:size], out=base)
            device.upload(memory, expected)
        seconds = median_seconds(wall_timer(copy))
        if is_upload:
            return seconds if first_difference(device.download(memory), expected) is None else None
        # Inverting the view back leaves the whole base inverted, gaps included.
        written = case.view(base).view(f"u{case.view(base).itemsize}")
        np.invert(written, out=written)
        np.invert(base, out=base)
        return seconds if first_difference(base, self._random[:size]) is None else None


def _row(result: TransferResult) -> str:
    def speed(seconds: float) -> str:
        return f"{result.bytes / seconds / 1e9:.2f}"

    ours, *peers = result.results.values()
    cells = [speed(each.seconds) if each.seconds else each.status for each in (ours, *peers)]
    best = min((each.seconds for each in peers if each.seconds), default=None)
    share = f"{ours.share:.2f}" if ours.share else "-"
    ratio = f"{best / ours.seconds:.2f}" if best and ours.seconds else "-"
    line = _line(
        f"{result.name} {result.direction}", [speed(result.bus_seconds), *cells, share, ratio]
    )
    reasons = (f"  {name}: {each.reason}" for name, each in result.results.items() if each.reason)
    return "\n".join([line, *reasons])


def _line(label: str, cells: Sequence[str]) -> str:
    return f"{label:<28}" + "".join(f"{cell:>9}" for cell in cells)


def _version(library: str) -> str | None:
    try:
        return str(import_module(library).__version__)
    except Exception:
        return None
