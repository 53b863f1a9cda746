"""Plans a copy on the GPU. `_cuda/include/` holds the two kernels that run such plans."""

from collections.abc import Iterable
from math import gcd, prod
from typing import NamedTuple

from restride._plan.axes import (
    Axis,
    Loop,
    Nest,
    Problem,
    ceil_div,
    count_visits,
    round_up,
    src_bounds,
)
from restride._plan.banks import BANK_ROW_BYTES, PIECE_BYTES, SharedAxes, choose_swizzle
from restride._plan.box import Box, BoxGoal, choose_box, make_box

# What every architecture gives a block without being asked.
MAX_SHARED_BYTES = 48 << 10
# Offsets stay a little inside 32 bits, since kernels compute a few just past the ends.
MAX_NARROW_INDEX = (1 << 31) - (1 << 20)


class DeviceTuning(NamedTuple):
    """The sizes at which the plan changes."""

    box_copy_bytes: int = 1 << 20
    """A smaller copy gains too little from the box kernel to repay compiling one."""
    box_run_bytes: int = 2 * PIECE_BYTES
    narrow_index: int = MAX_NARROW_INDEX
    pieces_per_thread: int = 4
    grain_bytes: int = 16
    halo: int = 0
    order: int = 0
    max_threads: int = 512
    general_threads: int = 256
    general_units_per_thread: int = 4
    goal: BoxGoal = BoxGoal(
        row_bytes=256,
        run_bytes=256,
        min_bytes=12 << 10,
        max_bytes=32 << 10,
        vector_bytes=PIECE_BYTES,
        max_gap=2 * PIECE_BYTES - 1,
        # Generous, because every new box is a new kernel.
        tolerated_overlap=0.07,
    )


class BoxForm(NamedTuple):
    """All that is compiled into a box kernel. Axes are (extent, pitch in shared memory)."""

    unit_bytes: int
    threads: int
    shared_bytes: int
    rows: SharedAxes
    """From row to row of the source."""
    row_offset: int
    row_bytes: int
    rows_aligned: bool
    """Every row of every box starts a 16-byte piece."""
    run: SharedAxes
    """Along a run of the destination."""
    runs: SharedAxes
    """From run to run."""
    grain_bytes: int
    """Runs are stored in aligned grains of whole pieces, and unit by unit at their edges."""
    runs_aligned: bool
    """Every run of every box starts a grain."""
    has_halo: bool
    """Boxes overlap along the run, so that only the first and last have edges."""
    pieces_alike: bool
    """The units of every piece lie the same way in shared memory, counted from its first."""
    swizzle_shift: int
    """The lowest of the three address bits that permute pieces, or 0 for none."""


class BoxPlan(NamedTuple):
    form: BoxForm
    index_bits: int
    grid: Nest
    src_bounds: tuple[int, int]
    row_strides: tuple[int, ...]
    run_strides: tuple[int, ...]

    @property
    def kernel(self) -> str:
        return "box"

    @property
    def blocks(self) -> int:
        return count_visits(self.grid)

    @property
    def threads(self) -> int:
        return self.form.threads

    def summary(self) -> str:
        form = self.form
        box = tuple(extent for extent, _ in reversed(form.run + form.runs))
        return (
            f"{self.blocks} boxes of {box} units of {form.unit_bytes} bytes, "
            f"{form.threads} threads and {form.shared_bytes} shared bytes each, "
            f"{self.index_bits}-bit offsets"
        )


class GeneralPlan(NamedTuple):
    unit_bytes: int
    index_bits: int
    count_bits: int
    grid: Nest
    threads: int
    units_per_thread: int

    @property
    def kernel(self) -> str:
        return "general"

    @property
    def blocks(self) -> int:
        return ceil_div(count_visits(self.grid), self.threads * self.units_per_thread)

    def summary(self) -> str:
        return (
            f"units of {self.unit_bytes} bytes, {self.blocks} blocks of {self.threads} threads, "
            f"{self.index_bits}-bit offsets"
        )


DevicePlan = BoxPlan | GeneralPlan


def plan_device(
    problem: Problem, dst_misalignment: int, src_misalignment: int, tuning: DeviceTuning
) -> DevicePlan:
    """The misalignments are the addresses of the first items, modulo 16."""
    strides = [stride for axis in problem.axes for stride in axis[1:]]
    unit_bytes = gcd(PIECE_BYTES, problem.itemsize, dst_misalignment, src_misalignment, *strides)
    axes = problem.axes
    if unit_bytes < problem.itemsize:
        axes = (Axis(problem.itemsize // unit_bytes, unit_bytes, unit_bytes), *axes)
    units = Problem(unit_bytes, axes)

    low, high = src_bounds(axes, unit_bytes)
    dst_span = unit_bytes + sum((axis.extent - 1) * axis.dst_stride for axis in axes)
    index_bits = 32 if max(high - low, dst_span) <= tuning.narrow_index else 64

    if problem.nbytes >= tuning.box_copy_bytes:
        plan = _plan_box(units, dst_misalignment, src_misalignment, index_bits, tuning)
        if plan is not None:
            return plan
    grid = tuple(Loop(axis.extent, 1, axis.src_stride, axis.dst_stride) for axis in axes)
    count_bits = 32 if count_visits(grid) <= tuning.narrow_index else 64
    return GeneralPlan(
        unit_bytes,
        index_bits,
        count_bits,
        grid,
        tuning.general_threads,
        tuning.general_units_per_thread,
    )


def _plan_box(
    units: Problem, dst_misalignment: int, src_misalignment: int, bits: int, tuning: DeviceTuning
) -> BoxPlan | None:
    goal = tuning.goal
    while True:
        box = choose_box(units, goal)
        grain = tuning.grain_bytes
        if box.run_bytes < 2 * grain:
            grain = PIECE_BYTES
        moves = [(loop, n) for loop in box.grid for n in (loop.step, loop.extent - loop.step)]
        runs_aligned = grain == gcd(grain,
            dst_misalignment, *(axis.dst_stride for axis in box.axes[box.run_rank :]), *(n * loop.dst_stride for loop, n in moves)
        )
        has_halo = False
        if tuning.halo and not runs_aligned and box.grid and box.run_rank and box.grid[0].dst_stride == box.axes[box.run_rank - 1].dst_stride:
            loop = box.grid[0]
            halo = ceil_div(grain - units.itemsize, loop.dst_stride)
            n = loop.step + (halo if tuning.halo == 1 else 0)
            if n < loop.extent and 4 * halo <= n:
                extents = [x.extent for x in units.axes]
                by = {x.dst_stride: x.extent for x in box.axes} | {loop.dst_stride: n}
                box = make_box(units, [by.get(x.dst_stride, 1) for x in units.axes], goal.max_gap)
                step = n - halo
                if tuning.halo == 2 and step * loop.dst_stride > 4 * grain:
                    g = grain // gcd(grain, loop.dst_stride)
                    if step % g <= step // 16: step -= step % g
                box = box._replace(grid=(loop._replace(extent=loop.extent - n + step, step=step), *box.grid[1:]))
                has_halo = True
        # With gaps in the destination, or a row for each unit, there are no pieces to speak of.
        if box.run_bytes < tuning.box_run_bytes or (
            box.row_axes and box.row_bytes == units.itemsize
        ):
            return None
        row_strides = tuple(box.axes[a].src_stride for a in box.row_axes)
        run_strides = tuple(axis.dst_stride for axis in box.axes[box.run_rank :])
        moves = [(loop, n) for loop in box.grid for n in (loop.step, loop.extent - loop.step)]
        rows_aligned = _all_aligned(
            src_misalignment + box.row_offset,
            *row_strides,
            *(n * loop.src_stride for loop, n in moves),
        )
        pitches, shared_bytes = _lay_out_rows(box, rows_aligned)
        if shared_bytes <= MAX_SHARED_BYTES:
            break
        goal = goal._replace(max_bytes=goal.max_bytes // 2)

    axes = tuple((axis.extent, pitch) for axis, pitch in zip(box.axes, pitches, strict=True))
    run, runs = axes[: box.run_rank], axes[box.run_rank :]
    pieces = units.itemsize * prod(extent for extent, _ in axes) // PIECE_BYTES
    head_step = 0 if runs_aligned or not runs else -run_strides[0] % PIECE_BYTES
    form = BoxForm(
        unit_bytes=units.itemsize,
        threads=min(tuning.max_threads, max(64, 1 << (pieces // tuning.pieces_per_thread - 1).bit_length())),
        shared_bytes=shared_bytes,
        rows=tuple(axes[a] for a in box.row_axes),
        row_offset=box.row_offset,
        row_bytes=box.row_bytes,
        rows_aligned=rows_aligned,
        run=run,
        runs=runs,
        grain_bytes=grain,
        runs_aligned=runs_aligned,
        has_halo=has_halo,
        pieces_alike=len(run) == 1
        or (runs_aligned and _divides(PIECE_BYTES // units.itemsize, run)),
        swizzle_shift=choose_swizzle(run, runs, units.itemsize, -box.row_offset, head_step),
    )
    grid = box.grid or (Loop(1, 1, 0, 0),)
    if tuning.order == 1:
        grid = (grid[0], *sorted(grid[1:], key=lambda l: abs(l.src_stride)))
    if tuning.order == 2 and not has_halo:
        grid = tuple(sorted(grid, key=lambda l: abs(l.src_stride)))
    if tuning.order == 3:
        grid = (grid[0], *sorted(grid[1:], key=lambda l: min(abs(l.src_stride), l.dst_stride) * l.step))
    return BoxPlan(
        form, bits, grid, src_bounds(units.axes, units.itemsize), row_strides, run_strides
    )


def _all_aligned(*offsets: int) -> bool:
    return gcd(PIECE_BYTES, *offsets) == PIECE_BYTES


def _lay_out_rows(box: Box, rows_aligned: bool) -> tuple[list[int], int]:
    """Each axis's pitch in shared memory, and the bytes that the box takes there."""
    pitches = [axis.src_stride for axis in box.axes]
    # The spare bytes keep two rows from sharing a piece.
    size = box.row_bytes + (0 if rows_aligned else PIECE_BYTES - 1)
    for a in box.row_axes:
        pitches[a] = size + (box.axes[a].src_stride - size) % PIECE_BYTES
        size += (box.axes[a].extent - 1) * pitches[a]
    # Room for the first row's lead, and for a gather that reads a piece past the last row.
    return pitches, round_up(size + 2 * PIECE_BYTES, BANK_ROW_BYTES)


def _divides(piece_units: int, run: Iterable[tuple[int, int]]) -> bool:
    """Whether aligned pieces always hold whole leading axes and the same share of the next."""
    *leading, _ = run
    for extent, _ in leading:
        if extent % piece_units == 0:
            return True
        if piece_units % extent:
            return False
        piece_units //= extent
    return True
