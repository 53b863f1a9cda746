"""`restride bench --suite transfer`: copies between the host and a GPU, on the host's clock."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from fnmatch import fnmatchcase
from importlib import import_module
from typing import TYPE_CHECKING

import numpy as np

from restride import NDBuffer
from restride._bench.errors import UsageError, summarize_error
from restride._bench.progress import Progress
from restride._bench.reference import Reference
from restride._bench.report import comparison_lines, json_header
from restride._bench.results import Outcome, compare
from restride._bench.runner import open_gpu
from restride._bench.timing import median_seconds, wall_timer
from restride._bench.transfer_cases import PREPARERS, Preparer, TransferCase, transfer_cases
from restride._cuda import driver

if TYPE_CHECKING:
    from restride._bench.cuda import CudaDevice, DeviceBytes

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
        arena.close()
        device.close()
    comparison = compare({f"{each.name} {each.direction}": each.results for each in results})
    print(*comparison_lines(comparison), sep="\n")
    versions = {name: version for name in libraries if (version := _version(name))}
    report = {
        **json_header("transfer", device, versions, {}),
        "cases": [asdict(result) for result in results],
        **asdict(comparison),
    }
    wrong = [each for each in results if each.results["restride"].status != "ok"]
    return report, [f"{each.name} {each.direction}" for each in wrong]


class _Arena:
    """Host memory of both kinds, and random bytes, shared by all cases."""

    def __init__(self, device: CudaDevice, size: int) -> None:
        from cuda.core import LegacyPinnedMemoryResource

        self._device = device
        self._host = Reference(device.threads)
        self._random = np.random.SFC64(seed=0).random_raw(size // 8 + 1).view(np.uint8)
        self._pageable, self._expected = np.empty(size, np.uint8), np.empty(size, np.uint8)
        resource = LegacyPinnedMemoryResource()
        self._pinned = NDBuffer.empty(size, "uint8", "cpu", memory_resource=resource).as_numpy()

    def close(self) -> None:
        self._host.close()

    def measure(
        self, case: TransferCase, direction: str, libraries: Sequence[str], progress: Progress
    ) -> TransferResult:
        device, src = self._device, case.view(self._random)
        size = src.nbytes
        memory, right, wrong = (device.arena(name, size) for name in ("dst", "expected", "poison"))
        dense = self._pinned[:size]  # Only a place to prepare the GPU's two arrays in.
        self._host.copy(dense.view(src.dtype).reshape(src.shape), src)
        device.upload(right.pointer, dense)
        self._host.combine(np.bitwise_xor, dense, dense, 0xFF)
        device.upload(wrong.pointer, dense)
        bus_seconds = self._time_bus(memory, direction)

        base = (self._pinned if case.pinned else self._pageable)[: case.base_bytes]
        expected = self._expected[: case.base_bytes]
        if direction == "up":
            self._host.copy(base, self._random[: base.size])
        else:  # A download finds the inverse of the random bytes, which must stay in the gaps.
            self._host.combine(np.bitwise_xor, expected, self._random, 0xFF)
            self._host.copy(case.view(expected), src)

        def compete(prepare: Preparer) -> Outcome:
            copy = prepare(device, case.view(base), memory, direction == "up")
            copy()  # Plans, compiles and allocates.
            if direction == "up":
                device.copy(memory.pointer, wrong.pointer, size)
            else:
                device.copy(memory.pointer, right.pointer, size)
                self._host.combine(np.bitwise_xor, base, self._random, 0xFF)
            seconds = median_seconds(wall_timer(copy), brief=True)
            if direction == "up":
                offset = device.reference.first_difference(memory.pointer, right.pointer, size)
            else:
                offset = self._host.first_difference(base, expected)
            if offset is not None:
                return Outcome("wrong", reason=f"differs from NumPy's result at byte {offset}")
            return Outcome("ok", seconds, bus_seconds / seconds)

        results = {}
        for name in libraries:
            progress.show_step(name)
            try:
                results[name] = compete(PREPARERS[name])
            except Exception as error:
                results[name] = Outcome("failed", reason=summarize_error(error))
        return TransferResult(case.name, direction, size, bus_seconds, results)

    def _time_bus(self, memory: DeviceBytes, direction: str) -> float:
        stream = self._device.stream
        pointers = (memory.pointer, self._pinned.ctypes.data)[:: 1 if direction == "up" else -1]

        def copy() -> None:
            driver.call("cuMemcpyAsync", *pointers, memory.size, stream.handle)
            stream.sync()

        copy()
        return median_seconds(wall_timer(copy), brief=True)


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
