"""How a call is timed, whatever the clock."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# Makes the given number of calls back to back, waits for them, and returns the seconds taken.
Timer = Callable[[int], float]

_SAMPLE_SECONDS = 0.01
_MAX_CALLS_PER_SAMPLE = 200
_SAMPLES = 7
_SAMPLES_OF_SLOW_CALL = 3
_SLOW_CALL_SECONDS = 0.2


@dataclass(frozen=True)
class Trial:
    """One library, ready to copy one case."""

    timer: Timer
    poison: Callable[[], object]  # Makes every byte of the destination wrong.
    result: Callable[[], NDArray[np.uint8]]


def wall_timer(call: Callable[[], object], wait: Callable[[], object] = lambda: None) -> Timer:
    def timer(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return time.perf_counter() - start

    return timer


def median_seconds(timer: Timer) -> float:
    """Return the median time of one call. Anything that compiles must have run before."""
    estimate = max(timer(1), _SAMPLE_SECONDS / _MAX_CALLS_PER_SAMPLE)
    calls = math.ceil(_SAMPLE_SECONDS / estimate)
    samples = _SAMPLES_OF_SLOW_CALL if estimate > _SLOW_CALL_SECONDS else _SAMPLES
    return statistics.median(timer(calls) / calls for _ in range(samples))
