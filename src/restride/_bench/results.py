"""What was measured, and its summary."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from restride._bench.cases import Case


@dataclass(frozen=True)
class Outcome:
    """One library on one case. Only a right result has a time."""

    status: Literal["ok", "wrong", "failed"]
    seconds: float | None = None
    share: float | None = None
    reason: str | None = None


@dataclass(frozen=True)
class CaseResult:
    case: Case
    plain_copies: Mapping[str, float]  # Seconds for each way of making one.
    outcomes: Mapping[str, Outcome]

    @property
    def plain_seconds(self) -> float:
        return min(self.plain_copies.values())

    def gigabytes_per_second(self, seconds: float) -> float:
        """Count the bytes read and the bytes written, as memory bandwidth is quoted."""
        return 2 * self.case.dst_bytes / seconds / 1e9


@dataclass(frozen=True)
class Summary:
    """One library over the cases that it got right."""

    cases: int
    geometric_mean: float | None = None
    worst: float | None = None
    worst_case: str | None = None


def summarize(results: Sequence[CaseResult], library: str) -> Summary:
    shares = [
        (share, result.case.name)
        for result in results
        if (share := result.outcomes[library].share) is not None
    ]
    if not shares:
        return Summary(cases=0)
    return Summary(len(shares), statistics.geometric_mean(s for s, _ in shares), *min(shares))
