"""Runs a recipe on a GPU, in place or, where that is slower, through bounded scratch."""

import struct
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from restride._api.copy import copy
from restride._buffer.access import check_output
from restride._buffer.buffer import NDBuffer
from restride._cuda.launch import Queue
from restride._plan.axes import ceil_div
from restride.random import _device_code
from restride.random._checks import first_index
from restride.random._device_code import Kernel
from restride.random._device_loops import THREADS
from restride.random._host_fill import Calls
from restride.random._recipes import Recipe

# A thread of a large fill does this many tasks, or a task this many blocks, to repay its set-up.
TASKS_PER_THREAD = 8
BLOCKS_PER_TASK = 32
LEAST_COUNTS_PER_THREAD = 32  # of a Poisson fill, whose set-up is a table
# A smaller fill would rather have more threads, up to this many groups.
_GROUPS_TO_FILL_A_GPU = 2048
SCRATCH_BYTES = 64 << 20
LEAST_COPIED_BYTES = 16 << 20  # A smaller fill takes less time than the further calls.
_WORD_BYTES = 4
_SHORT_ROW = 8
_WARP = 32
_MAX_GROUPS = 2**31 - 1
_SECTOR_BYTES = 32
_LEAST_RANK = 4  # Lower ranks share a kernel.


class Launch(NamedTuple):
    kernel: Kernel
    groups: int
    tasks: int
    address: int
    first: int
    layout: tuple[int, ...] = ()  # The further arguments of the strided kernel.


class _Axis(NamedTuple):
    extent: int
    stride: int
    index_step: int


def fill(
    calls: Calls, recipe: Recipe, parameters: bytes, out: NDBuffer, start: int, stream: object
) -> None:
    """Check `out`, count the call, and queue the work."""
    check_output(out, "out")
    start = first_index(start, out.size, recipe)
    device_id = int(out.device_id)
    queue = Queue(device_id, stream)
    scratch = _scratch_for(out, queue)
    parts = []
    for part in [out] if scratch is None else _cut(out, scratch.size):
        target = part if scratch is None else scratch[: part.size].reshape(part.shape)
        layout = target.data_ptr, target.shape, target.strides_in_bytes, target.itemsize
        launches = [
            (_device_code.load(launch.kernel, device_id), launch)
            for launch in plan(recipe, *layout, start)
        ]
        parts.append((part, target, launches))
        start += part.size
    call = struct.pack("QQ", calls.seed, calls.take_position()) + parameters
    for part, target, launches in parts:
        for function, launch in launches:
            words = struct.pack("QQQ", launch.tasks, launch.address, launch.first) + call
            words += struct.pack(f"{len(launch.layout)}q", *launch.layout)
            arguments = [words[n : n + 8] for n in range(0, len(words), 8)]
            queue.launch(function, (launch.groups, 1, 1), (THREADS, 1, 1), 0, arguments)
        if target is not part:
            copy(part, target, stream=stream, blocking=False)


def _scratch_for(out: NDBuffer, queue: Queue) -> NDBuffer | None:
    is_needed = out.size and out.data_ptr % out.itemsize  # A GPU cannot store such an element.
    is_faster = out.size * out.itemsize >= LEAST_COPIED_BYTES and _is_awkward(out)
    # A graph would keep the scratch for as long as it lives.
    if not is_needed and (not is_faster or queue.is_capturing()):
        return None
    size = min(out.size, SCRATCH_BYTES // out.itemsize)
    try:
        return NDBuffer.empty((size,), out.dtype, out.device_id, stream=queue.stream)
    except MemoryError:
        if is_needed:
            raise
        return None


def _is_awkward(out: NDBuffer) -> bool:
    """Whether the strided kernel would take longer than a dense fill and a copy."""
    row, *outer = _merged(out.shape, out.strides_in_bytes, out.itemsize)
    # Small items are cheap to copy, and that kernel makes the blocks of such rows more than once.
    if out.itemsize < _WORD_BYTES:
        return bool(outer) and (row.stride == out.itemsize or row.extent <= _SHORT_ROW)
    # Each store would fill only part of a sector, which memory has to read first.
    return out.itemsize < min(abs(axis.stride) for axis in (row, *outer)) < _SECTOR_BYTES


def _cut(out: NDBuffer, most: int) -> Iterator[NDBuffer]:
    """Parts of up to `most` elements, which follow each other in C order."""
    if out.size <= most:
        yield out
    elif rows := most // (out.size // out.shape[0]):
        yield from (out[first : first + rows] for first in range(0, out.shape[0], rows))
    else:
        for first in range(out.shape[0]):
            yield from _cut(out[first], most)


def plan(
    recipe: Recipe,
    address: int,
    shape: Sequence[int],
    strides: Sequence[int],
    itemsize: int,
    start: int,
) -> Iterator[Launch]:
    if 0 in shape:
        return
    row, *outer = _merged(shape, strides, itemsize)
    per_block = recipe.block_bytes // itemsize
    head = -start % per_block
    blocks, tail = divmod(row.extent - head, per_block)
    body = address + head * itemsize
    if outer or row.stride != itemsize or blocks <= 0 or body % recipe.block_bytes:
        yield _strided(recipe, address, start, itemsize, row, outer)
        return
    yield _dense(recipe, body, (start + head) // per_block, blocks)
    for first, count in (0, head), (row.extent - tail, tail):
        if count:
            end = _Axis(count, itemsize, 1)
            yield _strided(recipe, address + first * itemsize, start + first, itemsize, end, [])


def _merged(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> list[_Axis]:
    """The last axis first. They keep their order and direction, which the values follow."""
    axes: list[_Axis] = []
    size = 1
    for extent, stride in zip(shape[::-1], strides[::-1], strict=True):
        if axes and stride == axes[-1].extent * axes[-1].stride:
            axes[-1] = _Axis(axes[-1].extent * extent, *axes[-1][1:])
        elif extent > 1:
            axes.append(_Axis(extent, stride, size))
        size *= extent
    return axes or [_Axis(1, itemsize, 1)]


def _groups(tasks: int, tasks_per_thread: int) -> int:
    groups = ceil_div(tasks, THREADS)
    return min(max(min(groups, _GROUPS_TO_FILL_A_GPU), groups // tasks_per_thread), _MAX_GROUPS)


def _dense(recipe: Recipe, address: int, first: int, blocks: int) -> Launch:
    shares = ceil_div(blocks, LEAST_COUNTS_PER_THREAD) if recipe.block_of_count else blocks
    return Launch(Kernel(recipe), _groups(shares, TASKS_PER_THREAD), blocks, address, first)


def _strided(
    recipe: Recipe, address: int, start: int, itemsize: int, row: _Axis, outer: list[_Axis]
) -> Launch:
    """Tasks follow the order of memory, so that a warp's stores lie together."""
    per_block = recipe.block_bytes // itemsize
    lead = per_block - 1 if row.stride == itemsize else 0
    row_blocks = ceil_div(lead + row.extent, per_block)
    blocks = row_blocks * prod(axis.extent for axis in outer)
    # A task has a span to itself only where its neighbours fill the sectors that it writes to.
    neighbours = prod(axis.extent for axis in outer if abs(axis.stride) < abs(row.stride))
    lanes = 1 if neighbours * itemsize >= _SECTOR_BYTES else min(_WARP, row_blocks)
    lane_bits = lanes.bit_length() - 1
    # Warps drift apart in long tasks, and a sector that two of them share is then written twice.
    shares_sectors = lanes == 1 and (address | row.stride) % _SECTOR_BYTES
    most_steps = TASKS_PER_THREAD if shares_sectors else BLOCKS_PER_TASK
    steps = min(most_steps, blocks // (THREADS * _GROUPS_TO_FILL_A_GPU) + 1)
    spans = ceil_div(row_blocks, steps << lane_bits)
    steps = ceil_div(row_blocks, spans << lane_bits)  # so that the last span is not short
    axes = [*outer, _Axis(spans << lane_bits, 0, 0)]
    axes.sort(key=lambda axis: abs(axis.stride or row.stride))
    rank = max(_LEAST_RANK, 1 << (len(axes) - 1).bit_length())
    tasks = prod(axis.extent for axis in axes)
    numbers = [number for axis in axes for number in axis] + [1, 0, 0] * (rank - len(axes))
    layout = row.extent, row.stride, steps * per_block << lane_bits, lane_bits, *numbers
    groups = _groups(tasks, ceil_div(TASKS_PER_THREAD, steps))
    return Launch(Kernel(recipe, itemsize, rank), groups, tasks, address, start, layout)
