"""How a call is timed, whatever the clock."""

import math
import statistics
import time
from collections.abc import Callable

# Makes the given number of calls back to back, waits for them, and returns the seconds taken.
Timer = Callable[[int], float]

_SAMPLE_SECONDS = 0.01
_MAX_CALLS_PER_SAMPLE = 1000
_SAMPLES = 7
_SAMPLES_OF_SLOW_CALL = 3
_SLOW_CALL_SECONDS = 0.05


def wall_timer(call: Callable[[], object], wait: Callable[[], object] = lambda: None) -> Timer:
    def timer(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return time.perf_counter() - start

    return timer


def without_latency(timer: Timer) -> Timer:
    """Leave out what it costs to start a queue and to wait for it, as CUDA events do."""

    def corrected(calls: int) -> float:
        # Both runs are long: a lone call waits longer, and taking that off flatters the library.
        once, thrice = timer(calls), timer(3 * calls)
        return max((thrice - once) / 2, thrice / 6)  # The floor is for a disturbed `once`.

    return corrected


def median_seconds(timer: Timer, *, brief: bool = False) -> float:
    """Return the median time of one call. Anything that compiles must have run before.

    `brief` takes shorter samples, which is enough on a GPU.
    """
    sample_seconds = _SAMPLE_SECONDS / 4 if brief else _SAMPLE_SECONDS
    first = timer(1)
    calls = math.ceil(sample_seconds / max(first, sample_seconds / _MAX_CALLS_PER_SAMPLE))
    wanted = _SAMPLES_OF_SLOW_CALL if first > _SLOW_CALL_SECONDS else _SAMPLES
    samples = [first] if calls == 1 else []
    samples += [timer(calls) / calls for _ in range(wanted - len(samples))]
    return statistics.median(samples)
