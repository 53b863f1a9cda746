"""Results as a table and as JSON."""

import platform
from collections.abc import Iterable, Sequence
from dataclasses import asdict

import numpy as np

from restride._bench.cases import Case
from restride._bench.machine import describe_machine
from restride._bench.results import CaseResult, Outcome, summarize
from restride._bench.runner import Runner

_LONGEST_LABEL = "geometric mean"


class Table:
    """Formats a row at a time, so that results show as they arrive."""

    def __init__(self, runner: Runner, cases: Sequence[Case]) -> None:
        self._runner = runner
        self._label_width = max(len(_LONGEST_LABEL), *(len(case.name) for case in cases))

    def heading(self) -> str:
        runner, device = self._runner, self._runner.device
        threads = f", {device.threads} thread{'s' * (device.threads > 1)}"
        versions = (f"{name} {each.version}" for name, each in runner.contenders.items())
        lines = [
            device.name + (threads if runner.device_kind == "cpu" else ""),
            ", ".join(versions),
            *(f"{name} is unavailable: {why}" for name, why in runner.unavailable.items()),
            "Speed as a share of a plain copy, whose GB/s count bytes read and written.",
            "",
            self._line("case", runner.contenders, "MiB", "plain GB/s"),
        ]
        return "\n".join(lines)

    def row(self, result: CaseResult) -> str:
        line = self._line(
            result.case.name,
            map(_format_outcome, result.outcomes.values()),
            f"{result.case.dst_bytes / 2**20:.1f}",
            f"{result.gigabytes_per_second(result.plain_seconds):.1f}",
        )
        reasons = (
            f"  {name}: {each.reason}" for name, each in result.outcomes.items() if each.reason
        )
        return "\n".join([line, *reasons])

    def summary(self, results: Sequence[CaseResult]) -> str:
        summaries = [summarize(results, name) for name in self._runner.contenders]
        lines = [
            "",
            self._line(_LONGEST_LABEL, (_format_share(each.geometric_mean) for each in summaries)),
            self._line("worst", (_format_share(each.worst) for each in summaries)),
            self._line("cases counted", (f"{each.cases}/{len(results)}" for each in summaries)),
        ]
        return "\n".join(lines)

    def _line(self, label: str, cells: Iterable[str], size: str = "", plain: str = "") -> str:
        columns = "".join(f"{cell:>10}" for cell in cells)
        return f"{label:<{self._label_width}}{size:>9}{plain:>12}{columns}"


def json_report(runner: Runner, results: Sequence[CaseResult]) -> dict[str, object]:
    gpu = runner.device.name if runner.device_kind == "cuda" else None
    return {
        "device": runner.device_kind,
        "machine": {**describe_machine(), "gpu": gpu},
        "threads": runner.device.threads,
        "versions": {
            "python": platform.python_version(),
            "numpy": np.__version__,
            **{name: contender.version for name, contender in runner.contenders.items()},
        },
        "unavailable": runner.unavailable,
        "cases": [
            {
                **result.case.to_json(),
                "bytes": result.case.dst_bytes,
                "plain_seconds": result.plain_seconds,
                "plain_copies": result.plain_copies,
                "results": {name: asdict(outcome) for name, outcome in result.outcomes.items()},
            }
            for result in results
        ],
        "summary": {name: asdict(summarize(results, name)) for name in runner.contenders},
    }


def _format_outcome(outcome: Outcome) -> str:
    return _format_share(outcome.share) if outcome.status == "ok" else outcome.status


def _format_share(share: float | None) -> str:
    if share is None:
        return "-"
    return f"{share:.2f}" if share >= 0.005 else "<0.01"
