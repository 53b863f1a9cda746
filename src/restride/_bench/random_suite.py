"""`restride bench --suite random`: the bulk fills, beside other libraries'."""

import math
import platform
import sys
from argparse import Namespace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np
from numpy.typing import NDArray

import restride
from restride._bench.errors import UsageError, summarize_error
from restride._bench.machine import available_host_bytes, describe_machine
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
_DEFAULT_SHAPES = {"cpu": (4096, 4096), "cuda": (16384, 16384)}
# Enough to tell a distribution's mean and spread. Checks look at this many at each end.
_MIN_ELEMENTS = 1 << 16
_LABEL_WIDTH = max(len(case.name) for case in CASES)


def run_random_suite(options: Namespace) -> tuple[bool, dict[str, object]]:
    """Print the table. Return whether restride got every case right, and the JSON report."""
    cases, shape, peers = _choose_cases(options), _choose_shape(options), _choose_peers(options)
    with Runner(options.device, []) as runner:
        device: Any = runner.device
        try:
            ours = Restride(device)
        except ImportError as error:
            raise UsageError(str(error)) from None
        contenders: dict[str, Contender] = {"restride": ours}
        unavailable = {}
        for name in peers:
            try:
                contenders[name] = PEERS[options.device][name](device)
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
                raise UsageError(f"ran out of memory at {case.name}; lower --shape") from None
            del stage
            rows.append({**case._asdict(), "results": results, "ratio": _ratio(results)})
            print(_row(case.name, results), flush=True)

    faults = [row["name"] for row in rows if row["results"]["restride"]["status"] != "ok"]
    if faults:
        print(f"restride: no correct result for {', '.join(faults)}", file=sys.stderr)
    return not faults, {
        "suite": "random",
        "device": options.device,
        "machine": {**describe_machine(), "gpu": device.name if _is_gpu(device) else None},
        "threads": device.threads,
        "versions": {"python": platform.python_version(), "numpy": np.__version__, **versions},
        "unavailable": unavailable,
        "shape": shape,
        "cases": rows,
    }


def _choose_cases(options: Namespace) -> list[FillCase]:
    for option in ("cases", "npy", "axes", "dtype"):
        if getattr(options, option) is not None:
            raise UsageError(f"--{option} does not go with --suite random; leave it out")
    cases = [case for case in CASES if fnmatchcase(case.name, options.only or "*")]
    if not cases:
        names = ", ".join(case.name for case in CASES)
        raise UsageError(f"no case matches {options.only!r}; the names are {names}")
    return cases


def _choose_shape(options: Namespace) -> tuple[int, ...]:
    shape: tuple[int, ...] = options.shape or _DEFAULT_SHAPES[options.device]
    size = math.prod(shape)
    if len(shape) > 32 or min(shape) < 1 or not _MIN_ELEMENTS <= size < 2**48:
        raise UsageError(
            f"--shape {shape} does not suit --suite random; give at most 32 positive extents "
            f"whose product is from {_MIN_ELEMENTS} to 2^48"
        )
    # The widest case, and a peer's temporary as large.
    if options.device == "cpu" and 16 * size > (available_host_bytes() or math.inf):
        raise UsageError(f"{size} elements need {16 * size >> 20} MiB of memory; lower --shape")
    return shape


def _choose_peers(options: Namespace) -> list[str]:
    known = PEERS[options.device]
    if options.peers is None:
        return list(known)
    names = list(dict.fromkeys(name.strip().lower() for name in options.peers.split(",")))
    if names != ["none"] and (unknown := [name for name in names if name not in known]):
        raise UsageError(
            f"{unknown[0]!r} is not a peer of --suite random on --device {options.device}; "
            f"choose among {','.join(known)}, or write none alone"
        )
    return [name for name in names if name in known]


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
        rows = max(1, _MIN_ELEMENTS * len(view) // view.size)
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
        for end in (flat[:_MIN_ELEMENTS], flat[-_MIN_ELEMENTS:]):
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
