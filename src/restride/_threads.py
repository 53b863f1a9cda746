"""The public control over the CPU engine's threads."""

import operator

from restride import _engine
from restride._host import MAX_THREADS


def get_num_threads() -> int:
    """Return the most threads that one copy uses, the calling thread included."""
    return _engine.host_tuning().threads


def set_num_threads(count: int, /) -> None:
    """Set the most threads that one copy uses, the calling thread included.

    The setting holds for the whole process. With 1, copies start no threads.
    """
    count = operator.index(count)
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _engine.set_host_tuning(_engine.host_tuning()._replace(threads=count))
