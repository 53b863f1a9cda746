"""Picks the micro-kernel that permutes a host box, by rough cycles per 32 bytes of output."""

from math import inf, log2, prod
from typing import Literal, NamedTuple

from restride._plan.axes import offsets, round_up, src_order
from restride._plan.box import Box

HostKernel = Literal["move", "rows", "shuffle", "transpose"]

LANE_BYTES = 16
VECTOR_BYTES = 32
PIXEL_BYTES = 3
# Below this an item's own bookkeeping outweighs a second pass through scratch.
MIN_ROW_ITEM_BYTES = 256


class KernelChoice(NamedTuple):
    kernel: HostKernel
    inner: tuple[int, ...]
    """The box axes that the kernel's innermost loop walks."""
    across: tuple[int, ...] = ()
    """For a transpose, the box axes along which it loads vectors."""


def choose_kernel(box: Box, itemsize: int, *, streamed: bool, has_avx2: bool) -> KernelChoice:
    run = tuple(range(box.run_rank))
    if streamed and itemsize >= MIN_ROW_ITEM_BYTES:
        return KernelChoice("rows", run)
    options = [_move(box, itemsize)]
    if itemsize in (1, 2, 4, 8) or (itemsize == PIXEL_BYTES and has_avx2):
        options.append(_transpose(box, itemsize, has_avx2))
    if has_avx2 and itemsize < LANE_BYTES and box.run_bytes >= VECTOR_BYTES:
        options.append((_shuffle_cycles(box, itemsize), KernelChoice("shuffle", run)))
    return min(options)[1]


def cell_side(itemsize: int) -> int:
    """How many items a transpose loads as one vector."""
    return 4 if itemsize == PIXEL_BYTES else LANE_BYTES // itemsize


def _move(box: Box, itemsize: int) -> tuple[float, KernelChoice]:
    if not box.axes:
        return 0, KernelChoice("move", ())
    # The first axis that is long enough to hide the cost of starting the loop.
    inner = max(range(len(box.axes)), key=lambda a: (min(box.axes[a].extent, 16), -a))
    moves = 1 if itemsize.bit_count() == 1 else 2
    cycles = (moves + 8 / box.axes[inner].extent) * VECTOR_BYTES / itemsize
    return cycles, KernelChoice("move", (inner,))


def _shuffle_cycles(box: Box, itemsize: int) -> float:
    run = [(axis.extent, axis.src_stride) for axis in box.axes[: box.run_rank]]
    windows, end = 0, -inf
    for start in sorted(offsets(run, LANE_BYTES // itemsize + (LANE_BYTES % itemsize > 0))):
        if start + itemsize > end:
            windows, end = windows + 1, start + LANE_BYTES
    return (1.5 + 1.25 * windows) * _sliding_cost(box.run_bytes, VECTOR_BYTES)


def _transpose(box: Box, itemsize: int, has_avx2: bool) -> tuple[float, KernelChoice]:
    side = cell_side(itemsize)
    across: list[int] = []
    across_items = 1
    for a in src_order(box.axes):
        if across_items >= side or abs(box.axes[a].src_stride) != across_items * itemsize:
            break
        across.append(a)
        across_items *= box.axes[a].extent
    inner = tuple(range(min([box.run_rank, *across])))
    inner_items = prod(box.axes[a].extent for a in inner)
    choice = KernelChoice("transpose", inner, tuple(across))

    is_wide = has_avx2 and inner_items >= 2 * side
    if min(across_items, inner_items) < side or (itemsize == PIXEL_BYTES and not is_wide):
        return inf, choice
    cycles = (
        (2 + log2(side) / 2) * (1 if is_wide else 1.6) * (1.5 if itemsize == PIXEL_BYTES else 1)
    )
    sliding = _sliding_cost(across_items, side) * _sliding_cost(inner_items, side << is_wide)
    return cycles * sliding, choice


def _sliding_cost(count: int, step: int) -> float:
    return round_up(count, step) / count
