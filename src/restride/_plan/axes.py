"""The terms that plans are written in. Every stride and offset here counts bytes."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import NamedTuple


class Axis(NamedTuple):
    extent: int
    src_stride: int
    dst_stride: int


class Loop(NamedTuple):
    """Visits 0, step, 2 * step, ... of an axis. The last visit slides back to `extent - step`."""

    extent: int
    step: int
    src_stride: int
    dst_stride: int

    @property
    def visits(self) -> int:
        return ceil_div(self.extent, self.step)


Nest = tuple[Loop, ...]
"""Nested loops, fastest first."""


class Problem(NamedTuple):
    """A copy after simplification.

    Axes have extents above 1 and come by rising destination stride, which is positive. Bytes that
    are consecutive on both sides have been folded into the item.
    """

    itemsize: int
    axes: tuple[Axis, ...]

    @property
    def nbytes(self) -> int:
        return self.itemsize * prod(axis.extent for axis in self.axes)

    @property
    def dst_span(self) -> int:
        return self.itemsize + sum((axis.extent - 1) * axis.dst_stride for axis in self.axes)


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


def count_visits(nest: Iterable[Loop]) -> int:
    return prod(loop.visits for loop in nest)


def src_order(axes: Sequence[Axis]) -> list[int]:
    """Axis numbers by rising size of the source stride, without broadcast axes."""
    moving = [a for a, axis in enumerate(axes) if axis.src_stride]
    return sorted(moving, key=lambda a: abs(axes[a].src_stride))


def src_bounds(axes: Iterable[Axis], itemsize: int) -> tuple[int, int]:
    """The lowest source byte, and one past the highest, counted from the first item."""
    reaches = [(axis.extent - 1) * axis.src_stride for axis in axes]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + itemsize


def offsets(steps: Iterable[tuple[int, int]], limit: int) -> list[int]:
    """The first `limit` offsets of nested (extent, stride) pairs, fastest first."""
    found = [0]
    for extent, stride in steps:
        if len(found) >= limit:
            break
        needed = min(extent, ceil_div(limit, len(found)))
        found = [offset + index * stride for index in range(needed) for offset in found]
    return found[:limit]
