"""Chooses a GPU copy's box, by what its shape costs in the memory system."""

from collections.abc import Iterator
from math import gcd, prod
from typing import NamedTuple

from restride._plan.axes import Loop, Nest, Problem, ceil_div
from restride._plan.banks import PIECE_BYTES, lay_out_rows
from restride._plan.box import Box, BoxGoal, choose_box, make_box

SECTOR_BYTES = 32
# What every architecture gives a block without being asked, less the kernel's own needs.
MAX_SHARED_BYTES = (48 << 10) - 128
# The L2 cache joins the halves of a line only if they come soon after each other.
_NEIGHBOURLY_BYTES = 2048
_FEW_VISITS = 32
# Units that are stored one by one are unrolled, which takes the compiler long.
_MAX_SCATTERED_UNITS = 4096


class DeviceCosts(NamedTuple):
    """Fitted to timings of many boxes on an H100.

    The first five are the bytes that could have been copied in the same time.
    """

    row: float = 6
    unaligned_row: float = 10
    run: float = 3
    split_sector: float = 70
    """For a run that ends within a sector, which the L2 cache then has to merge."""
    box: float = 120
    near_overlap: float = 0.2
    far_overlap: float = 0.5
    """What an item costs that two boxes share, if they run side by side and if they do not."""
    good_enough: float = 1.14
    """The search ends here, since every new box is a new kernel."""


class DeviceBox(NamedTuple):
    box: Box
    has_halo: bool
    rows_aligned: bool
    run_alignment: int
    """What the address of every run is a multiple of, up to a sector."""

    def cost(self, units: Problem, costs: DeviceCosts) -> float:
        """The time that the copy takes, if a plain one takes 1."""
        box = self.box
        nbytes = units.itemsize * prod(axis.extent for axis in box.axes)
        row = costs.row if self.rows_aligned else costs.unaligned_row
        cost = 1 + row / box.row_bytes + costs.run / box.run_bytes + costs.box / nbytes
        if self.has_halo:
            cost += costs.split_sector / (box.grid[0].extent * box.grid[0].dst_stride)
        elif gcd(self.run_alignment, box.run_bytes) < SECTOR_BYTES:
            cost += costs.split_sector / box.run_bytes
        overlap = nbytes * prod(loop.visits for loop in box.grid) / units.nbytes - 1
        far_overlap = box._replace(grid=box.grid[1:]).repetition - 1
        return cost + costs.near_overlap * (overlap - far_overlap) + costs.far_overlap * far_overlap


def cheapest_box(
    units: Problem, misalignments: tuple[int, int], goal: BoxGoal, costs: DeviceCosts
) -> DeviceBox | None:
    best, least = None, float("inf")
    for variant in _goals(goal):
        for option in box_options(units, misalignments, variant):
            if (cost := option.cost(units, costs)) < least:
                best, least = option, cost
        if least <= costs.good_enough:
            break
    return best


def _goals(usual: BoxGoal) -> Iterator[BoxGoal]:
    yield usual
    larger = usual._replace(max_bytes=usual.max_bytes * 11 // 8, tolerated_overlap=0.03)
    for rows, runs in ((1, 2), (0.5, 4), (2, 2), (0.25, 16), (4, 0.5), (0.5, 0.5)):
        yield larger._replace(
            row_bytes=int(usual.row_bytes * rows), run_bytes=int(usual.run_bytes * runs)
        )
    # Gaps in the source can make all of those too large.
    yield usual._replace(min_bytes=usual.min_bytes // 4, max_bytes=usual.max_bytes // 4)


def box_options(
    units: Problem, misalignments: tuple[int, int], goal: BoxGoal
) -> Iterator[DeviceBox]:
    """The goal's box, without and with a halo, as far as they fit in shared memory."""
    box = choose_box(units, goal)
    if box.run_bytes < SECTOR_BYTES and goal.max_bytes > _MAX_SCATTERED_UNITS * units.itemsize:
        box = choose_box(units, goal._replace(max_bytes=_MAX_SCATTERED_UNITS * units.itemsize))
    plain = _align(box, False, *misalignments)
    options = [plain]
    if plain.run_alignment < SECTOR_BYTES and (haloed := _add_halo(units, box, goal.max_gap)):
        options.append(_align(haloed, True, *misalignments))
    return (x for x in options if lay_out_rows(x.box, x.rows_aligned)[1] <= MAX_SHARED_BYTES)


def _align(box: Box, has_halo: bool, dst_misalignment: int, src_misalignment: int) -> DeviceBox:
    moves = [(loop, n) for loop in box.grid for n in (loop.step, loop.extent - loop.step)]
    row_alignment = gcd(
        PIECE_BYTES,
        src_misalignment + box.row_offset,
        *(box.axes[a].src_stride for a in box.row_axes),
        *(n * loop.src_stride for loop, n in moves),
    )
    run_alignment = gcd(
        SECTOR_BYTES,
        dst_misalignment,
        *(axis.dst_stride for axis in box.axes[box.run_rank :]),
        *(n * loop.dst_stride for loop, n in moves),
    )
    return DeviceBox(box, has_halo, row_alignment == PIECE_BYTES, run_alignment)


def _add_halo(units: Problem, box: Box, max_gap: int) -> Box | None:
    """Lengthens the run by almost a sector, if the next box continues it."""
    if not box.grid or box.grid[0].step * box.grid[0].dst_stride != box.run_bytes:
        return None
    loop, *others = box.grid
    halo = ceil_div(SECTOR_BYTES - units.itemsize, loop.dst_stride)
    if 2 * halo > loop.step or loop.step + halo >= loop.extent or box.run_bytes < 2 * SECTOR_BYTES:
        return None
    extents = {axis.dst_stride: axis.extent for axis in box.axes}
    extents[loop.dst_stride] += halo
    haloed = make_box(units, [extents.get(axis.dst_stride, 1) for axis in units.axes], max_gap)
    return haloed._replace(grid=(loop._replace(extent=loop.extent - halo), *others))


def order_grid(box: Box) -> Nest:
    """Keeps a box close in time to its neighbours on both sides, which share lines with it."""
    first, others = box.grid[:1] or (Loop(1, 1, 0, 0),), box.grid[1:]
    near = [loop for loop in others if _distance(loop) < _NEIGHBOURLY_BYTES]
    near.sort(key=lambda loop: loop.visits > _FEW_VISITS)
    return (*first, *near, *(loop for loop in others if loop not in near))


def _distance(loop: Loop) -> int:
    """From a box to the next, on the side where that is less."""
    return loop.step * min(loop.dst_stride, abs(loop.src_stride) or loop.dst_stride)
