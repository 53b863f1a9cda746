"""`restride bench --suite random`: the bulk fills, beside other libraries'."""

import math
import platform
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

import restride
from restride._bench.errors import UsageError, summarize_error
from restride._bench.machine import describe_machine
from restride._bench.random_contenders import PEERS, Contender, FillCase, Restride
from restride._bench.runner import Runner
from restride._bench.timing import median_seconds, wall_timer

CASES = (
    FillCase("uniform-float32", "uniform", "float32"),
    FillCase("normal-float32", "normal", "float32"),
    FillCase("log-normal-float32", "log_normal", "float32"),
    FillCase("uniform-float64", "uniform", "float64"),
    FillCase("normal-float64", "normal", "float64"),
    FillCase("normal-bfloat16", "normal", "bfloat16"),
    FillCase("bits-uint32", "bits", "uint32"),
    FillCase("poisson-3", "poisson", "uint32", lam=3.0),
    FillCase("poisson-1000", "poisson", "uint32", lam=1000.0),
    FillCase("uniform-transposed", "uniform", "float32", transposed=True),
)
SHAPES = {"cpu": (4096, 4096), "cuda": (16384, 16384)}
# At each end of the array. Enough to tell a distribution's mean and spread.
_CHECKED_ELEMENTS = 1 << 16
_LABEL_WIDTH = max(len(case.name) for case in CASES)


def run_fills(
    device_kind: str, peers: Sequence[str], pattern: str | None
) -> tuple[dict[str, object], list[str]]:
    """Print the table. Return the JSON report, and the cases that restride did not get right."""
    cases, shape = _choose_cases(pattern), SHAPES[device_kind]
    with Runner(device_kind, []) as runner:
        device: Any = runner.device
        try:
            ours = Restride(device)
        except ImportError as error:
            raise UsageError(str(error)) from None
        contenders: dict[str, Contender] = {"restride": ours}
        unavailable = {}
        for name in peers:
            try:
                contenders[name] = PEERS[device_kind][name](device)
            except Exception as error:
                unavailable[name] = summarize_error(error)

        versions = {name: each.version for name, each in contenders.items()}
        print(_heading(device, shape, versions, unavailable), flush=True)
        rows = []
        for case in cases:
            try:
                stage = _Stage(device, case, shape, ours)
                results = {name: stage.measure(each) for name, each in contenders.items()}
            except MemoryError:
                raise UsageError(
                    f"ran out of memory at {case.name}; free some, or skip it with --only"
                ) from None
            del stage
            rows.append({**case._asdict(), "results": results, "ratio": _ratio(results)})
            print(_row(case.name, results), flush=True)

    faults = [row["name"] for row in rows if row["results"]["restride"]["status"] != "ok"]
    report = {
        "suite": "random",
        "device": device_kind,
        "machine": {**describe_machine(), "gpu": device.name if _is_gpu(device) else None},
        "threads": device.threads,
        "versions": {"python": platform.python_version(), "numpy": np.__version__, **versions},
        "unavailable": unavailable,
        "shape": shape,
        "cases": rows,
    }
    return report, faults


def _choose_cases(pattern: str | None) -> list[FillCase]:
    cases = [case for case in CASES if pattern is None or fnmatchcase(case.name, pattern)]
    if not cases:
        names = ", ".join(case.name for case in CASES)
        raise UsageError(f"no case matches {pattern!r}; the names are {names}")
    return cases


def _is_gpu(device: Any) -> bool:
    return hasattr(device, "stream")


class _Stage:
    """One case's destination, which every library fills."""

    def __init__(self, device: Any, case: FillCase, shape: tuple[int, ...], ours: Restride) -> None:
        self._device, self._case, self._ours = device, case, ours
        self._stream = device.stream if _is_gpu(device) else None
        place = device.id if _is_gpu(device) else "cpu"
        self._out = restride.NDBuffer.empty(shape, case.dtype, place, stream=self._stream)

    def measure(self, contender: Contender) -> dict[str, Any]:
        try:
            with contender.prepare(self._case, self._out) as fill:
                if fill is None:
                    return {"status": "unsupported"}
                timer = wall_timer(fill.call)
                if self._stream is not None:
                    handle = fill.stream_handle
                    handle = int(self._stream.handle) if handle is None else handle
                    timer = self._device.event_timer(fill.call, handle)
                self._poison()
                fill.call()  # Compiles.
                fault = self._differs_from_shards() if contender is self._ours else None
                self._poison()
                seconds = median_seconds(timer)
                fault = fault or self._has_wrong_moments()
        except MemoryError:
            raise
        except Exception as error:
            return {"status": "failed", "reason": summarize_error(error)}
        if fault:
            return {"status": "wrong", "reason": fault}
        return {"status": "ok", "seconds": seconds, "values_per_second": self._out.size / seconds}

    def _poison(self) -> None:
        self._wait()
        self._out.fill_(0, stream=self._stream, blocking=True)

    def _wait(self) -> None:
        if self._stream is not None:
            self._device.synchronize()

    def _read(self, view: restride.NDBuffer) -> NDArray[Any]:
        values = np.empty(view.shape, view.numpy_dtype)
        self._wait()
        restride.copy(values, view, stream=self._stream, blocking=True)
        return values

    def _differs_from_shards(self) -> str | None:
        """Compare both ends with small fills on the CPU."""
        view = self._out.T if self._case.transposed else self._out
        rows = max(1, _CHECKED_ELEMENTS * len(view) // view.size)
        for first_row in (0, len(view) - rows):
            got = self._read(view[first_row : first_row + rows])
            want = np.empty_like(got)
            self._ours.fill(self._case, want, first_row * (view.size // len(view)))()
            if got.tobytes() != want.tobytes():
                return f"differs from a small fill on the CPU, in the rows from {first_row}"
        return None

    def _has_wrong_moments(self) -> str | None:
        case, flat = self._case, self._out.reshape(-1)
        mean, variance = {
            "bits": (2.0**31, 2.0**64 / 12),
            "uniform": (0.5, 1 / 12),
            "normal": (0.0, 1.0),
            "log_normal": (0.0, 1.0),
            "poisson": (case.lam or 0.0, case.lam or 0.0),
        }[case.sampler]
        for end in (flat[:_CHECKED_ELEMENTS], flat[-_CHECKED_ELEMENTS:]):
            values = self._read(end).astype(np.float64)
            with np.errstate(all="ignore"):
                values = np.log(values) if case.sampler == "log_normal" else values
                scores = (values - mean) / math.sqrt(variance)
                # Both bounds are over seven standard errors.
                if not (abs(scores.mean()) < 0.03 and abs(scores.var() - 1) < 0.05):
                    return f"has mean {values.mean():.4g} and variance {values.var():.4g}"
        return None


def _ratio(results: dict[str, dict[str, Any]]) -> float | None:
    """restride's speed over the fastest peer's."""
    speeds = {name: each.get("values_per_second") for name, each in results.items()}
    ours = speeds.pop("restride")
    best = max(filter(None, speeds.values()), default=None)
    return float(ours / best) if ours and best else None


def _heading(
    device: Any, shape: tuple[int, ...], versions: dict[str, str], unavailable: dict[str, str]
) -> str:
    threads = "" if _is_gpu(device) else f", {device.threads} thread{'s' * (device.threads > 1)}"
    lines = [
        device.name + threads,
        ", ".join(f"{name} {version}" for name, version in versions.items()),
        *(f"{name} is unavailable: {why}" for name, why in unavailable.items()),
        f"Billions of values a second into shape {shape}, and restride's ratio to the best peer.",
        "",
        _line("case", [*versions, "ratio"]),
    ]
    return "\n".join(lines)


def _row(label: str, results: dict[str, dict[str, Any]]) -> str:
    cells = [
        f"{each['values_per_second'] / 1e9:.3f}"
        if each["status"] == "ok"
        else each["status"].replace("unsupported", "-")
        for each in results.values()
    ]
    ratio = _ratio(results)
    reasons = [f"  {name}: {each['reason']}" for name, each in results.items() if "reason" in each]
    return "\n".join([_line(label, [*cells, "-" if ratio is None else f"{ratio:.2f}"]), *reasons])


def _line(label: str, cells: list[str]) -> str:
    return label.ljust(_LABEL_WIDTH) + "".join(f"{cell:>10}" for cell in cells)
