"""Cuts a host box into slabs, which are permuted and written while they are in the L1 cache."""

from collections.abc import Callable, Iterable, Sequence
from math import prod

from restride._plan.axes import Loop, Nest, round_up
from restride._plan.box import Box
from restride._plan.host_kernels import LINE_BYTES, KernelChoice


def choose_slab(box: Box, itemsize: int, choice: KernelChoice, slab_bytes: int) -> list[int]:
    """Whole cells of the kernel, and enough of them to hide the cost of a call.

    Along the box's run, a slab holds some whole axes and a part of the next, so it has no gaps.
    """
    extents = [axis.extent for axis in box.axes]
    slab = choice.least_extents(box.axes)
    for a in reversed(range(1, box.run_rank)):
        if slab[a] > 1:
            slab[:a] = extents[:a]
            break

    def grow(a: int, is_enough: Callable[[], bool]) -> None:
        least = slab[a]
        # Slabs that slide back write their runs twice; cells that do so stay in the cache.
        while slab[a] < extents[a] and not (
            is_enough() and round_up(extents[a], slab[a]) <= extents[a] * 1.07
        ):
            slab[a] = min(slab[a] + max(least, slab[a] // (8 * least) * least), extents[a])

    for a in range(box.run_rank):
        grow(a, lambda: itemsize * prod(slab[: box.run_rank]) >= max(slab_bytes, LINE_BYTES))
        if slab[a] < extents[a]:
            break
    for a in sorted(range(box.run_rank, len(slab)), key=lambda a: abs(box.axes[a].src_stride)):
        grow(a, lambda: itemsize * prod(slab) >= slab_bytes)
    return slab


def slab_loops(box: Box, slab: Sequence[int], in_strides: Sequence[int]) -> tuple[Nest, Nest]:
    """From slab to slab: along the box's runs, and then between them in the order of reading."""

    def loops(numbers: Iterable[int]) -> Nest:
        cut = ((a, box.axes[a]) for a in numbers if slab[a] < box.axes[a].extent)
        return tuple(Loop(x.extent, slab[a], in_strides[a], x.dst_stride) for a, x in cut)

    between = sorted(range(box.run_rank, len(slab)), key=lambda a: abs(in_strides[a]))
    return loops(range(box.run_rank)), loops(between)
