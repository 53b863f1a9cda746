"""Refuses cases that cannot fit, since the system may end the process rather than say no."""

from collections.abc import Sequence

from restride._bench.cases import Case
from restride._bench.errors import UsageError
from restride._bench.host import HostDevice
from restride._bench.machine import available_host_bytes
from restride._bench.runner import Runner

# These make their own copies of the source or destination.
_ALLOCATING_PEERS = {"jax", "torch"}


def check_capacity(runner: Runner, cases: Sequence[Case], source_is_mapped: bool) -> None:
    device = runner.device
    peers_allocate = not _ALLOCATING_PEERS.isdisjoint(runner.contenders)
    advice = "use a smaller array" + (", or --peers none" if peers_allocate else "")
    pool_bytes = 0 if source_is_mapped else max(case.base_bytes for case in cases)
    host_bytes = available_host_bytes()
    gpu_bytes = None if isinstance(device, HostDevice) else device.free_bytes()
    # Largest first: the pool is its size, so it is the one to blame.
    for case in sorted(cases, key=lambda case: -case.base_bytes):
        # The destination, the expected result, and the mask of its gaps.
        working_bytes = 3 * case.dst_base_bytes
        if peers_allocate:
            working_bytes += case.base_bytes + 3 * case.dst_base_bytes
        for memory, needed, available in (
            ("memory", pool_bytes + working_bytes, host_bytes),
            ("GPU memory", case.base_bytes + working_bytes, gpu_bytes),
        ):
            if available is not None and needed > available:
                raise UsageError(
                    f"{case.name} needs about {needed / 2**30:,.1f} GiB of {memory} and "
                    f"{available / 2**30:,.1f} GiB is available; {advice}"
                )
