"""Plans a copy on the CPU. `_cpu/walker.cpp` shows how a plan is run."""

from collections import Counter
from collections.abc import Iterable, Sequence
from math import gcd, prod
from typing import NamedTuple

from restride._plan.axes import (
    Loop,
    Nest,
    Problem,
    ceil_div,
    count_visits,
    offsets,
    round_up,
    src_bounds,
)
from restride._plan.box import Box, BoxGoal, axes_between_rows, choose_box, leading_run
from restride._plan.host_kernels import (
    LANE_BYTES,
    PIXEL_BYTES,
    VECTOR_BYTES,
    HostKernel,
    KernelChoice,
    cell_side,
    choose_kernel,
)

LINE_BYTES = 64
PAGE_BYTES = 4096
CARRY_BYTES = 2 * LINE_BYTES + 8
MAX_SCRATCH_BYTES = 1 << 20


class HostTuning(NamedTuple):
    """The machine, and the sizes at which the plan changes."""

    instruction_set: str
    threads: int
    stream_bytes: int
    """Copies from this size on would not stay in the cache, and bypass it."""
    stream_run_bytes: int = 256
    """Shorter stretches of destination are mostly partial lines, which cannot be streamed."""
    prefetch_bytes: int = 512 << 10
    bytes_per_thread: int = 512 << 10
    """Less work than this does not repay waking a thread."""
    loop_items: int = 1024
    loop_bytes: int = 1 << 20
    """Copies below both limits need no plan: the engine runs them in plain loops."""
    streamed_piece_bytes: int = 4 << 10
    cached_piece_bytes: int = 128 << 10
    """Longer items are cut into pieces."""
    slab_bytes: int = 1024
    rows_per_cache_set: int = 8
    """A box is staged when more of its rows than this fall on one set of the L1 cache."""
    goal: BoxGoal = BoxGoal(
        row_bytes=1024,
        run_bytes=512,
        min_bytes=4 << 10,
        max_bytes=128 << 10,
        vector_bytes=VECTOR_BYTES,
        max_gap=LINE_BYTES - 1,
        tolerated_overlap=0.02,
    )


class HostPlan(NamedTuple):
    """Loops from the whole copy down to one item.

    The kernel reads scratch if the box is staged, and writes scratch if it is streamed. Strides on
    that side then refer to the scratch memory.
    """

    kernel: HostKernel
    itemsize: int
    box: tuple[int, ...]
    grid: Nest
    """From box to box."""
    rows: Nest
    """From a box's source rows to their staged copies."""
    row_offset: int
    row_bytes: int
    slabs: Nest
    """From slab to slab of a box. A slab is permuted, then written, while it is in the L1 cache."""
    inner: Nest
    across: Nest
    outer: Nest
    """The kernel's loops over a slab."""
    runs: Nest
    """From a slab's permuted runs to the destination, if streamed."""
    run_bytes: int
    staging_bytes: int
    output_bytes: int
    prefetched: bool
    streamed: bool
    threads: int

    @property
    def scratch_bytes(self) -> int:
        carries = count_visits(self.slabs + self.runs) if self.streamed else 0
        return self.staging_bytes + self.output_bytes + carries * CARRY_BYTES

    def summary(self) -> str:
        return (
            f"{count_visits(self.grid)} boxes of {self.box[::-1]}, "
            f"{'staged' if self.staging_bytes else 'read in place'}, "
            f"{'streaming' if self.streamed else 'cached'} stores, "
            f"threads: {self.threads}, scratch: {self.scratch_bytes} bytes each"
        )


def plan_host(problem: Problem, tuning: HostTuning) -> HostPlan:
    goal = tuning.goal
    while (plan := _plan_with(problem, tuning, goal)).scratch_bytes > MAX_SCRATCH_BYTES:
        goal = goal._replace(max_bytes=goal.max_bytes // 2)
    return plan


def _plan_with(whole: Problem, tuning: HostTuning, goal: BoxGoal) -> HostPlan:
    nbytes = whole.nbytes
    streamed = (
        nbytes >= tuning.stream_bytes
        and leading_run(whole.axes, whole.itemsize)[1] >= tuning.stream_run_bytes
    )
    piece_bytes = tuning.streamed_piece_bytes if streamed else tuning.cached_piece_bytes
    itemsize = ceil_div(whole.itemsize, ceil_div(whole.itemsize, piece_bytes))
    pieces: Nest = ()
    if itemsize < whole.itemsize:
        pieces = (Loop(whole.itemsize, itemsize, 1, 1),)
        goal = goal._replace(max_bytes=0)

    box = choose_box(Problem(itemsize, whole.axes), goal)
    streamed = streamed and box.run_bytes >= LINE_BYTES
    has_avx2 = tuning.instruction_set == "avx2"
    choice = choose_kernel(box, itemsize, streamed=streamed, has_avx2=has_avx2)
    slab = _choose_slab(box, itemsize, choice, tuning.slab_bytes)

    src_strides = [axis.src_stride for axis in box.axes]
    dst_strides = [axis.dst_stride for axis in box.axes]
    in_strides, staging_bytes = src_strides, 0
    if _needs_staging(whole, box, choice, slab, tuning):
        extents = [axis.extent for axis in box.axes]
        in_strides, staging_bytes = _pack(src_strides, extents, box.row_axes, box.row_bytes)
    between_runs = range(box.run_rank, len(box.axes))
    out_strides, output_bytes = dst_strides, 0
    if streamed and choice.kernel != "rows":
        out_strides, output_bytes = _pack(dst_strides, slab, between_runs, box.run_bytes)

    def slab_loops(axes: Iterable[int], reads: Sequence[int], writes: Sequence[int]) -> Nest:
        return tuple(Loop(slab[a], 1, reads[a], writes[a]) for a in axes if slab[a] > 1)

    by_src = sorted(range(len(box.axes)), key=lambda a: abs(src_strides[a]))
    outer = [a for a in range(len(box.axes)) if a not in choice.inner + choice.across]
    run_reads = out_strides if output_bytes else in_strides
    grid = pieces + box.grid
    return HostPlan(
        kernel=choice.kernel,
        itemsize=itemsize,
        box=tuple(axis.extent for axis in box.axes),
        grid=grid,
        rows=tuple(
            Loop(box.axes[a].extent, 1, src_strides[a], in_strides[a]) for a in box.row_axes
        ),
        row_offset=box.row_offset,
        row_bytes=box.row_bytes,
        slabs=tuple(
            Loop(box.axes[a].extent, slab[a], in_strides[a], dst_strides[a])
            for a in by_src
            if slab[a] < box.axes[a].extent
        ),
        inner=slab_loops(choice.inner, in_strides, out_strides) or (Loop(1, 1, 0, 0),),
        across=slab_loops(choice.across, in_strides, out_strides),
        outer=slab_loops(outer, in_strides, out_strides),
        runs=slab_loops(between_runs, run_reads, dst_strides) if streamed else (),
        run_bytes=box.run_bytes,
        staging_bytes=staging_bytes,
        output_bytes=output_bytes,
        # The hardware follows a long item by itself; a burst of requests would only stall it.
        prefetched=nbytes >= tuning.prefetch_bytes and (streamed or itemsize < PAGE_BYTES // 4),
        streamed=streamed,
        threads=max(1, min(tuning.threads, nbytes // tuning.bytes_per_thread, count_visits(grid))),
    )


def _choose_slab(box: Box, itemsize: int, choice: KernelChoice, slab_bytes: int) -> list[int]:
    """Whole runs, whole cells of the kernel, and enough of them to hide the cost of a call."""
    extents = [axis.extent for axis in box.axes]
    whole = {*range(box.run_rank), *choice.inner, *choice.across[:-1]}
    slab = [extent if a in whole else 1 for a, extent in enumerate(extents)]
    if choice.across and (last := choice.across[-1]) not in whole:
        side = cell_side(itemsize)
        cut = side // gcd(side, prod(extents[a] for a in choice.across[:-1]))
        # Slabs that slide back write their runs twice; cells that do so stay in the cache.
        slides_little = round_up(extents[last], cut) <= extents[last] * 1.07
        slab[last] = cut if cut <= extents[last] and slides_little else extents[last]
    for a in sorted(range(len(extents)), key=lambda a: abs(box.axes[a].src_stride)):
        while slab[a] < extents[a] and itemsize * prod(slab) < slab_bytes:
            slab[a] = 2 * slab[a] if extents[a] % (2 * slab[a]) == 0 else extents[a]
    return slab


def _needs_staging(
    whole: Problem, box: Box, choice: KernelChoice, slab: list[int], tuning: HostTuning
) -> bool:
    itemsize = whole.itemsize
    if itemsize >= LINE_BYTES:
        return False
    if choice.kernel == "transpose" and itemsize == PIXEL_BYTES:
        return True
    if choice.kernel == "shuffle":
        # Windows stay within a slab's span, but read across gaps, and a long gap may be unmapped.
        axes = [axis._replace(extent=n) for axis, n in zip(box.axes, slab, strict=True) if n > 1]
        low, high = src_bounds(axes, itemsize)
        if high - low < LANE_BYTES or axes_between_rows(whole.axes, itemsize, PAGE_BYTES - 1):
            return True
    # Rows whose pitch is near a multiple of the page size evict each other before they are used.
    starts = offsets(((box.axes[a].extent, box.axes[a].src_stride) for a in box.row_axes), 64)
    sets = Counter(start % PAGE_BYTES // LINE_BYTES for start in starts)
    return box.row_bytes > itemsize and max(sets.values()) > tuning.rows_per_cache_set


def _pack(
    strides: list[int], extents: list[int], between: Iterable[int], stretch_bytes: int
) -> tuple[list[int], int]:
    """Lays stretches out in scratch, an odd number of lines apart so that they share no set."""
    packed = list(strides)
    size = (ceil_div(stretch_bytes, LINE_BYTES) | 1) * LINE_BYTES
    if stretch_bytes < LINE_BYTES:
        size = stretch_bytes
    for a in between:
        packed[a] = size
        size *= extents[a]
    return packed, size
