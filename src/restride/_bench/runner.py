"""Measures workloads on one device, for restride and its peers."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

import restride
from restride._bench.contenders import AnyStage, Contender, CuPy, Device, NumPy, Nvmath, Restride
from restride._bench.errors import UsageError, summarize_error
from restride._bench.host import HostDevice, HostStage
from restride._bench.jax_peer import Jax
from restride._bench.results import CaseResult, Outcome
from restride._bench.stage import Trial
from restride._bench.timing import median_seconds
from restride._bench.torch_peers import Torch, TorchCompile
from restride._bench.workloads import Workload
from restride._cuda import driver

if TYPE_CHECKING:
    from restride._bench.cuda import CudaDevice

# restride and a peer within this factor of it take further turns, and the median turn counts.
_CLOSE_RACE = 1.3
_FURTHER_TURNS = 2

_ON_BOTH: dict[str, type[Contender]] = {
    "torch": Torch,
    "torch.compile": TorchCompile,
    "jax": Jax,
    "nvmath": Nvmath,
}
PEERS: dict[str, dict[str, type[Contender]]] = {
    "cpu": {"numpy": NumPy, **_ON_BOTH},
    "cuda": {"cupy": CuPy, **_ON_BOTH},
}


class Runner:
    """Holds a device and the libraries to time on it. Use it in a `with` statement."""

    def __init__(self, device_kind: str, peers: Sequence[str], allocate: bool = False) -> None:
        self.device_kind = device_kind
        self.allocate = allocate
        self.device = open_device(device_kind)
        self.contenders: dict[str, Contender] = {"restride": Restride(self.device, allocate)}
        self.unavailable: dict[str, str] = {}
        for name in peers:
            try:
                self.contenders[name] = PEERS[device_kind][name](self.device, allocate)
            except Exception as error:
                self.unavailable[name] = summarize_error(error)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.device.close()

    def compile_ahead(self, workloads: Sequence[Workload]) -> None:
        """Compile on all threads, to save time. What fails here fails again in its turn."""
        for workload in sorted(workloads, key=lambda each: -each.case.base_bytes):
            self.device.stage(workload)  # Grows the shared memory to its full size.
        stages = [self.device.stage(workload) for workload in workloads]
        pool = ThreadPoolExecutor(self.device.threads)
        try:
            for contender in self.contenders.values():
                # The first goes alone, since it loads the library's compiler.
                wait([pool.submit(contender.compile_ahead, stages[0])])
                wait([pool.submit(contender.compile_ahead, stage) for stage in stages[1:]])
        finally:
            pool.shutdown(cancel_futures=True)

    def measure(
        self, workload: Workload, on_step: Callable[[str], object] = lambda step: None
    ) -> CaseResult:
        on_step("preparing")
        stage = self.device.stage(workload)
        stage.fill()
        # Timed for every case, just before restride, because a shared machine's speed drifts.
        on_step("plain copy")
        plain_copies = stage.time_plain_copies()
        with ExitStack() as trials:
            race = _Race(stage)
            for name, contender in self.contenders.items():
                on_step(name)
                race.enter(name, contender, trials)
            race.settle_close_ones()
        outcomes = {
            name: race.outcome(name, min(plain_copies.values())) for name in self.contenders
        }
        return CaseResult(workload.case, plain_copies, outcomes)


def open_device(kind: str) -> Device:
    return HostDevice(restride.get_num_threads()) if kind == "cpu" else open_gpu()


def open_gpu() -> CudaDevice:
    try:
        driver.require()
    except RuntimeError as error:
        raise UsageError(str(error)) from None
    from restride._bench.cuda import CudaDevice  # Imports the CUDA packages.

    return CudaDevice(restride.get_num_threads())


class _Race:
    """The libraries' turns at one case."""

    def __init__(self, stage: AnyStage) -> None:
        self._stage = stage
        self._trials: dict[str, Trial] = {}
        self._seconds: dict[str, list[float]] = {}
        self._faults: dict[str, Outcome] = {}

    def enter(self, name: str, contender: Contender, trials: ExitStack) -> None:
        try:
            trial = self._trials[name] = trials.enter_context(contender.prepare(self._stage))
            trial.timer(1)  # Plans and compiles.
            # After the warm-up, so that the check is of the timed calls.
            self._stage.poison(trial.output())
            seconds = self._time(trial)
            offset = self._stage.first_difference(trial.output())
        except Exception as error:
            self._faults[name] = Outcome("failed", reason=summarize_error(error))
            return
        if offset is None:
            self._seconds[name] = [seconds]
        else:
            reason = f"differs from the expected result, first at byte {offset}"
            self._faults[name] = Outcome("wrong", reason=reason)

    def settle_close_ones(self) -> None:
        """Take turns, so that a drift in the machine's speed does not pick the winner."""
        if "restride" not in self._seconds:
            return
        (ours,) = self._seconds["restride"]
        close = [
            name
            for name, (seconds,) in self._seconds.items()
            if ours / _CLOSE_RACE <= seconds <= ours * _CLOSE_RACE
        ]
        for name in close * _FURTHER_TURNS if len(close) > 1 else ():
            try:
                self._seconds[name].append(self._time(self._trials[name]))
            except Exception as error:
                self._faults[name] = Outcome("failed", reason=summarize_error(error))

    def outcome(self, name: str, plain_seconds: float) -> Outcome:
        if name in self._faults:
            return self._faults[name]
        seconds = statistics.median(self._seconds[name])
        return Outcome("ok", seconds, plain_seconds / seconds)

    def _time(self, trial: Trial) -> float:
        return median_seconds(trial.timer, brief=not isinstance(self._stage, HostStage))
