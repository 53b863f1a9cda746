"""Measures workloads on one device, for restride and its peers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import restride
from restride._bench.contenders import PEERS, Contender, Device, Restride, Stage
from restride._bench.errors import UsageError, summarize_error
from restride._bench.host import HostDevice
from restride._bench.reference import expected_bytes, first_difference
from restride._bench.results import CaseResult, Outcome
from restride._bench.timing import median_seconds
from restride._bench.workloads import Workload
from restride._cuda import driver

if TYPE_CHECKING:
    from restride._bench.cuda import CudaDevice


class Runner:
    """Holds a device and the libraries to time on it. Use it in a `with` statement."""

    def __init__(self, device_kind: str, peers: Sequence[str]) -> None:
        self.device_kind = device_kind
        self.device = _open_device(device_kind)
        self.contenders: dict[str, Contender] = {"restride": Restride()}
        self.unavailable: dict[str, str] = {}
        for name in peers:
            try:
                self.contenders[name] = PEERS[device_kind][name](self.device)
            except Exception as error:
                self.unavailable[name] = summarize_error(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.device.close()

    def measure(
        self, workload: Workload, on_step: Callable[[str], object] = lambda step: None
    ) -> CaseResult:
        on_step("preparing")
        stage = self.device.stage(workload, expected_bytes(workload, self.device.threads))
        # Timed for every case, just before restride, because a shared machine's speed drifts.
        on_step("plain copy")
        plain_copies = {name: median_seconds(timer) for name, timer in stage.plain_copies().items()}
        outcomes = {}
        for name, contender in self.contenders.items():
            on_step(name)
            outcomes[name] = _compete(contender, stage, min(plain_copies.values()))
        return CaseResult(workload.case, plain_copies, outcomes)


def _open_device(kind: str) -> Device:
    return HostDevice(restride.get_num_threads()) if kind == "cpu" else open_gpu()


def open_gpu() -> CudaDevice:
    try:
        driver.require()
    except RuntimeError as error:
        raise UsageError(str(error)) from None
    from restride._bench.cuda import CudaDevice  # Imports the CUDA packages.

    return CudaDevice(restride.get_num_threads())


def _compete(contender: Contender, stage: Stage, plain_seconds: float) -> Outcome:
    try:
        with contender.prepare(stage) as trial:
            trial.timer(1)  # Plans and compiles.
            trial.poison()  # After the warm-up, so that the check is of the timed calls.
            seconds = median_seconds(trial.timer)
            offset = first_difference(trial.result(), stage.expected)
    except Exception as error:
        return Outcome("failed", reason=summarize_error(error))
    if offset is not None:
        return Outcome("wrong", reason=f"differs from NumPy's result, first at byte {offset}")
    return Outcome("ok", seconds, plain_seconds / seconds)
