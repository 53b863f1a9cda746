"""Chooses a GPU copy's box, by what its shape costs in the memory system."""

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import NamedTuple

from restride._plan.axes import Axis, Loop, Problem, ceil_div, count_visits, round_up
from restride._plan.banks import PIECE_BYTES, lay_out_rows
from restride._plan.box import Box, BoxGoal, box_extents, leading_run, make_box

SECTOR_BYTES = 32
# What every architecture gives a block without being asked, less the kernel's own needs.
MAX_SHARED_BYTES = (48 << 10) - 128
# The L2 cache joins the halves of a line only if they come soon after each other.
_NEIGHBOURLY_BYTES = 2048
_FEW_VISITS = 32
# Units that are stored one by one are unrolled, which takes the compiler long.
_MAX_SCATTERED_UNITS = 4096
# A box that is no longer than this where a scale or offset changes uses each value many times.
_MAX_FACTOR_SIDE = 256


class Items(NamedTuple):
    """What a kernel loads and stores: units of plain bytes, or the elements of a conversion."""

    src_bytes: int
    dst_bytes: int
    rule: tuple[int, ...] = ()
    """The members of a conversion's Rule, as in _base/rule.hpp."""

    @property
    def mean_bytes(self) -> float:
        return (self.src_bytes + self.dst_bytes) / 2


class Units(NamedTuple):
    """A copy as the kernels see it. An item of several units has an axis of its own, the first."""

    items: Items
    axes: tuple[Axis, ...]
    access_bytes: int
    """What the source's units are aligned to, up to their size."""
    misalignments: tuple[int, int]
    """Of the destination's first unit within a sector, and of the source's within a piece."""
    index_bits: int
    factor_axes: tuple[int, int] = (0, 0)
    """For the scale and for the offset, a bit for each axis that it changes along."""
    changing_axes: int = 0
    """A bit for each axis whose extent changes from call to call."""

    def box_for(self, goal: BoxGoal) -> Box:
        model = tuple(x._replace(extent=self._most_of(a)) for a, x in enumerate(self.axes))
        return self.box_of(box_extents(Problem(self.items.src_bytes, model), goal), goal.max_gap)

    def _most_of(self, a: int) -> int:
        """How much of an axis a box may take."""
        extent = self.axes[a].extent
        if self.changing_axes >> a & 1:  # A power of two well under it serves many other extents.
            extent = 1 << max(1, extent.bit_length() - 2)
        varying = self.factor_axes[0] | self.factor_axes[1]
        if varying >> a & 1 and varying.bit_count() < len(self.axes) and extent > _MAX_FACTOR_SIDE:
            extent = round_up(ceil_div(extent, ceil_div(extent, _MAX_FACTOR_SIDE)), SECTOR_BYTES)
        return extent

    def box_of(self, extents: Sequence[int], max_gap: int) -> Box:
        box = make_box(Problem(self.items.src_bytes, self.axes), extents, max_gap)
        run_rank, run_bytes = leading_run(box.axes, self.items.dst_bytes)
        return box._replace(run_rank=run_rank, run_bytes=run_bytes)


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
    near_overlap: float = 0.3
    far_overlap: float = 0.5
    """What an item costs that two boxes share, if they run side by side and if they do not."""
    good_enough: float = 1.14
    """The search ends here, since every new box is a new kernel."""
    good_enough_to_convert: float = 1.3
    """The later goals have larger boxes, which hide a conversion's arithmetic less well."""


class DeviceBox(NamedTuple):
    box: Box
    has_halo: bool
    rows_aligned: bool
    run_alignment: int
    """What the address of every run is a multiple of, up to a sector."""

    def cost(self, units: Units, costs: DeviceCosts) -> float:
        """The time that the copy takes, if a plain one takes 1."""
        box, items = self.box, units.items
        count = prod(axis.extent for axis in box.axes)
        reading = (costs.row if self.rows_aligned else costs.unaligned_row) / box.row_bytes
        writing = costs.run / box.run_bytes
        if self.has_halo:
            writing += costs.split_sector / (box.grid[0].extent * box.grid[0].dst_stride)
        elif gcd(self.run_alignment, box.run_bytes) < SECTOR_BYTES:
            writing += costs.split_sector / box.run_bytes
        # Short rows hold a conversion up even if they are few of its bytes.
        reading *= max(items.src_bytes, items.mean_bytes)
        cost = 1 + (reading + writing * items.dst_bytes + costs.box / count) / items.mean_bytes
        overlap = count * count_visits(box.grid) / prod(axis.extent for axis in units.axes) - 1
        far_overlap = box._replace(grid=box.grid[1:]).repetition - 1
        return cost + costs.near_overlap * (overlap - far_overlap) + costs.far_overlap * far_overlap


def cheapest_box(units: Units, goal: BoxGoal, costs: DeviceCosts) -> DeviceBox | None:
    best, least = None, float("inf")
    enough = max(costs.good_enough, costs.good_enough_to_convert * bool(units.items.rule))
    for variant in _goals(_in_source_bytes(goal, units.items)):
        for option in box_options(units, variant):
            if (cost := option.cost(units, costs)) < least:
                best, least = option, cost
        if least <= enough:
            break
    return best


def _in_source_bytes(goal: BoxGoal, items: Items) -> BoxGoal:
    """Splits a conversion's box between its sides. A smaller one hides the arithmetic better."""
    share = items.src_bytes / items.mean_bytes
    return goal._replace(
        row_bytes=int(goal.row_bytes * share),
        run_bytes=int(goal.run_bytes * share),
        min_bytes=int(goal.min_bytes * share) // (2 if items.rule else 1),
        max_bytes=int(goal.max_bytes * min(1, share)),
        vector_bytes=goal.vector_bytes * ceil_div(items.src_bytes, items.dst_bytes),
    )


def _goals(usual: BoxGoal) -> Iterator[BoxGoal]:
    yield usual
    larger = usual._replace(max_bytes=usual.max_bytes * 11 // 8, tolerated_overlap=0.03)
    for rows, runs in ((1, 2), (0.5, 4), (2, 2), (0.25, 16), (4, 0.5), (0.5, 0.5)):
        yield larger._replace(
            row_bytes=int(usual.row_bytes * rows), run_bytes=int(usual.run_bytes * runs)
        )
    # Gaps in the source can make all of those too large.
    yield usual._replace(min_bytes=usual.min_bytes // 4, max_bytes=usual.max_bytes // 4)


def box_options(units: Units, goal: BoxGoal) -> Iterator[DeviceBox]:
    """The goal's box, without and with a halo, as far as they fit in shared memory."""
    box, scattered_bytes = units.box_for(goal), _MAX_SCATTERED_UNITS * units.items.src_bytes
    if box.run_bytes < SECTOR_BYTES and goal.max_bytes > scattered_bytes:
        box = units.box_for(goal._replace(max_bytes=scattered_bytes))
    plain = _align(box, False, *units.misalignments)
    options = [plain]
    if plain.run_alignment < SECTOR_BYTES and (haloed := _add_halo(units, box, goal.max_gap)):
        options.append(_align(haloed, True, *units.misalignments))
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


def _add_halo(units: Units, box: Box, max_gap: int) -> Box | None:
    """Lengthens the run by almost a sector, if the next box continues it."""
    if not box.grid or box.grid[0].step * box.grid[0].dst_stride != box.run_bytes:
        return None
    loop, *others = box.grid
    halo = ceil_div(SECTOR_BYTES - units.items.dst_bytes, loop.dst_stride)
    if 2 * halo > loop.step or loop.step + halo >= loop.extent or box.run_bytes < 2 * SECTOR_BYTES:
        return None
    extents = {axis.dst_stride: axis.extent for axis in box.axes}
    extents[loop.dst_stride] += halo
    haloed = units.box_of([extents.get(axis.dst_stride, 1) for axis in units.axes], max_gap)
    return haloed._replace(grid=(loop._replace(extent=loop.extent - halo), *others))


def order_grid(box: Box) -> list[Loop]:
    """Keeps a box close in time to its neighbours on both sides, which share lines with it."""
    first, others = box.grid[:1], box.grid[1:]
    near = [loop for loop in others if _distance(loop) < _NEIGHBOURLY_BYTES]
    near.sort(key=lambda loop: loop.visits > _FEW_VISITS)
    return [*first, *near, *(loop for loop in others if loop not in near)]


def _distance(loop: Loop) -> int:
    """From a box to the next, on the side where that is less."""
    return loop.step * min(loop.dst_stride, abs(loop.src_stride) or loop.dst_stride)
