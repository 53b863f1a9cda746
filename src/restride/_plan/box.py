"""Chooses the box: a block of indices that holds long runs of both source and destination.

A *row* is a stretch of a box's source that is read in one go, small gaps included. A *run* is a
stretch of its destination, which has no gaps.
"""

from collections.abc import Sequence
from math import gcd, inf, prod
from typing import NamedTuple

from restride._plan.axes import Axis, Loop, Nest, Problem, ceil_div, round_up, src_bounds, src_order


class BoxGoal(NamedTuple):
    row_bytes: int
    run_bytes: int
    min_bytes: int
    max_bytes: int
    vector_bytes: int
    """Cuts keep rows and runs a multiple of this."""
    max_gap: int
    """The longest gap that a row reads across."""
    tolerated_overlap: float
    """How much of an axis its last box may copy again before the boxes are evened out."""


class Box(NamedTuple):
    axes: tuple[Axis, ...]
    """The axes that the box extends along, with its extents, in destination order."""
    grid: Nest
    """The loops from box to box, in destination order."""
    run_rank: int
    """How many leading axes make up a run."""
    run_bytes: int
    row_axes: tuple[int, ...]
    """The axes that lead from row to row. The others stay within a row."""
    row_offset: int
    """Where the first row starts, from the box's first item."""
    row_bytes: int

    @property
    def repetition(self) -> float:
        """How often an item is copied on average, given that last boxes slide back."""
        return prod(loop.visits * loop.step / loop.extent for loop in self.grid)


def box_extents(problem: Problem, goal: BoxGoal) -> list[int]:
    sides = (src_order(problem.axes), list(range(len(problem.axes))))
    extents = _grow(problem, sides, goal)
    _even_out(problem, sides, goal, extents)
    return extents


def choose_box(problem: Problem, goal: BoxGoal) -> Box:
    return make_box(problem, box_extents(problem, goal), goal.max_gap)


def make_box(problem: Problem, extents: Sequence[int], max_gap: int) -> Box:
    pairs = list(zip(problem.axes, extents, strict=True))
    axes = tuple(Axis(n, axis.src_stride, axis.dst_stride) for axis, n in pairs if n > 1)
    grid = tuple(
        Loop(axis.extent, n, axis.src_stride, axis.dst_stride)
        for axis, n in pairs
        if n < axis.extent
    )
    run_rank, run_bytes = leading_run(axes, problem.itemsize)
    row_axes = axes_between_rows(axes, problem.itemsize, max_gap)
    low, high = src_bounds((x for a, x in enumerate(axes) if a not in row_axes), problem.itemsize)
    return Box(axes, grid, run_rank, run_bytes, row_axes, low, high - low)


def leading_run(axes: Sequence[Axis], itemsize: int) -> tuple[int, int]:
    """The number of leading axes that are gap-free in the destination, and their bytes."""
    run_bytes = itemsize
    for rank, axis in enumerate(axes):
        if axis.dst_stride != run_bytes:
            return rank, run_bytes
        run_bytes *= axis.extent
    return len(axes), run_bytes


def axes_between_rows(axes: Sequence[Axis], itemsize: int, max_gap: int) -> tuple[int, ...]:
    order = src_order(axes)
    span = itemsize
    for position, a in enumerate(order):
        stride = abs(axes[a].src_stride)
        if stride > span + max_gap:
            return tuple(sorted(order[position:]))
        span += (axes[a].extent - 1) * stride
    return ()


def _frontier(problem: Problem, order: list[int], extents: list[int]) -> tuple[int | None, int]:
    """The first axis in `order` that the box does not hold whole, and the items before it."""
    items = 1
    for a in order:
        if extents[a] < problem.axes[a].extent:
            return a, items
        items *= extents[a]
    return None, items


def _grow(problem: Problem, sides: Sequence[list[int]], goal: BoxGoal) -> list[int]:
    """Doubles the box along whichever side is furthest from its goal."""
    axes, itemsize = problem.axes, problem.itemsize
    # Gaps between items are read too, and take up room.
    spacing = abs(axes[sides[0][0]].src_stride) if sides[0] else 0
    read_bytes = max(itemsize, min(spacing, itemsize + goal.max_gap))
    item_worth = (read_bytes / goal.row_bytes, itemsize / goal.run_bytes)

    extents = [1] * len(axes)
    box_bytes = read_bytes
    while True:
        least, chosen = inf, None
        for order, worth in zip(sides, item_worth, strict=True):
            a, items = _frontier(problem, order, extents)
            if a is not None and (progress := items * extents[a] * worth) <= least:
                least, chosen = progress, a
        if chosen is None or (least >= 1 and box_bytes >= goal.min_bytes):
            return extents
        slice_bytes = box_bytes // extents[chosen]
        whole, doubled = axes[chosen].extent, 2 * extents[chosen]
        # Just short of a whole axis, a cut would copy most of it twice.
        if 2 * whole <= 3 * doubled and whole * slice_bytes <= goal.max_bytes:
            extents[chosen] = whole
        elif doubled * slice_bytes <= goal.max_bytes:
            extents[chosen] = doubled
        else:
            return extents
        box_bytes = slice_bytes * extents[chosen]


def _even_out(
    problem: Problem, sides: Sequence[list[int]], goal: BoxGoal, extents: list[int]
) -> None:
    """Shortens cuts so that the last box overlaps its neighbour less."""
    granules: dict[int, int] = {}
    for order in sides:
        a, items = _frontier(problem, order, extents)
        if a is not None:
            granule = goal.vector_bytes // gcd(goal.vector_bytes, items * problem.itemsize)
            granules[a] = max(granule, granules.get(a, 1))
    for a, granule in granules.items():
        whole = problem.axes[a].extent
        visits = ceil_div(whole, extents[a])
        if visits * extents[a] > whole * (1 + goal.tolerated_overlap):
            extents[a] = min(extents[a], round_up(ceil_div(whole, visits), granule))
