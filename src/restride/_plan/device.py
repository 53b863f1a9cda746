"""Plans a copy on the GPU. `_cuda/include/` holds the kernels that run such plans."""

from collections.abc import Iterable
from math import gcd, log2, prod
from typing import NamedTuple

from restride._plan.banks import PIECE_BYTES, SharedAxes, choose_layout
from restride._plan.box import BoxGoal
from restride._plan.device_box import (
    MAX_SHARED_BYTES,
    SECTOR_BYTES,
    DeviceBox,
    DeviceCosts,
    Items,
    Units,
    cheapest_box,
    order_grid,
)

# Offsets stay a little inside 32 bits, since kernels compute a few just past the ends.
MAX_NARROW_INDEX = (1 << 31) - (1 << 20)


class DeviceTuning(NamedTuple):
    """The sizes at which the plan changes."""

    tile_copy_bytes: int = 256 << 10
    """A smaller copy has too few tiles to fill a GPU."""
    least_tile_units: int = 256
    widest_unturned_unit: int = 2
    """Where both layouts have the same order, wider units are as fast without tiles."""
    box_copy_bytes: int = 1 << 20
    """A smaller copy gains too little from the box kernel to repay compiling one."""
    earning_bytes: int = 2 << 30
    """Over this many, a better kernel saves about as much time as its planning takes."""
    most_repetition: float = 1.4
    """A box serves other shapes than its own if it copies their items no more often than this."""
    in_background: bool = True
    """Without this, every large shape waits for its own box kernel."""
    narrow_index: int = MAX_NARROW_INDEX
    pieces_per_thread: int = 2
    costs: DeviceCosts = DeviceCosts()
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

    access_bytes: int
    """What the source's units are aligned to, up to their size."""
    gather_bytes: int
    """A unit of the source, or as many as are always consecutive and aligned in shared memory."""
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
    scale_varies: int
    offset_varies: int
    """A bit for each of the box's axes that the factor changes along."""
    factor_room: int
    """The bytes of shared memory that each may take beside the box."""


class Cut(NamedTuple):
    """What a box takes of one axis of the copy. Compiled code fits other copies to these."""

    extent: int
    step: int
    """Less than the extent by any halo."""
    pitch: int
    leads_to_rows: bool
    run_stride: int
    """The destination's stride if the axis is part of the run, else 0."""


class BoxPlan(NamedTuple):
    """The fields from `blocks` on are worked out for each copy, in compiled code."""

    items: Items
    form: BoxForm
    index_bits: int
    cuts: tuple[Cut, ...]
    order: tuple[int, ...]
    """All the axes, as the grid's loops take them."""
    run_alignment: int
    """What the kernel takes the address of every run to be a multiple of."""
    capacity: int = 0
    blocks: int = 0
    arguments: tuple[bytes, ...] = ()

    @property
    def kernel(self) -> str:
        return "box"

    @property
    def threads(self) -> int:
        return self.form.threads

    def summary(self) -> str:
        form = self.form
        box = tuple(extent for extent, _ in reversed(form.run + form.runs))
        return (
            f"{self.blocks} boxes of {box} units of {self.items.src_bytes} bytes, "
            f"{form.threads} threads and {form.shared_bytes} shared bytes each, "
            f"{self.index_bits}-bit offsets"
        )


class GeneralPlan(NamedTuple):
    """Nothing of the copy is compiled in but a conversion's rule."""

    kernel: str
    index_bits: int
    items: Items
    threads: int = 0
    blocks: int = 0
    arguments: tuple[bytes, ...] = ()

    def summary(self) -> str:
        return (
            f"units of {self.items.src_bytes} bytes, {self.blocks} blocks of {self.threads} "
            f"threads, {self.index_bits}-bit offsets"
        )


DevicePlan = BoxPlan | GeneralPlan


def general_plans(items: Items) -> list[GeneralPlan]:
    """The kernels that are compiled together. Between them, they make any copy of such items."""
    kinds = [("general", 32), ("general", 64), ("tiles", 32)]
    return [GeneralPlan(kernel, index_bits, items) for kernel, index_bits in kinds]


def plan_device(units: Units, tuning: DeviceTuning) -> BoxPlan | None:
    """None if the general kernel would do as well."""
    chosen = cheapest_box(units, tuning.goal, tuning.costs)
    if chosen is None or not _gains_from_box(chosen, units.items):
        return None
    return plan_box(units, chosen, tuning.pieces_per_thread)


def _gains_from_box(chosen: DeviceBox, items: Items) -> bool:
    box = chosen.box
    if box.row_axes and box.row_bytes == items.src_bytes:
        return False
    # Scattered units are stored one by one either way, so only the reads can gain.
    leading = box.axes[: box.run_rank + 1]
    return box.run_bytes >= SECTOR_BYTES or any(abs(x.src_stride) > SECTOR_BYTES for x in leading)


def plan_box(units: Units, chosen: DeviceBox, pieces_per_thread: int) -> BoxPlan:
    box, items = chosen.box, units.items
    piece_units = PIECE_BYTES // items.dst_bytes
    layout = choose_layout(box, items.src_bytes, piece_units, chosen.rows_aligned, MAX_SHARED_BYTES)
    axes = tuple(zip((axis.extent for axis in box.axes), layout.pitches, strict=True))
    run, runs = axes[: box.run_rank], axes[box.run_rank :]
    pieces = items.mean_bytes * prod(extent for extent, _ in axes) // PIECE_BYTES
    # Where arithmetic is the limit, fewer threads repeat less of it.
    if items.mean_bytes < 2 or (items.mean_bytes == 2 and len(axes) > 3):
        pieces_per_thread *= 2

    grain_bytes = SECTOR_BYTES if chosen.has_halo else PIECE_BYTES
    run_alignment = max(n for n in (1, PIECE_BYTES, grain_bytes) if n <= chosen.run_alignment)
    pieces_aligned = run_alignment >= PIECE_BYTES and bool(run) and _divides(piece_units, run)
    gather_bytes = items.src_bytes
    if items.rule and chosen.rows_aligned and pieces_aligned and run[0][1] == items.src_bytes:
        stretch = items.src_bytes * gcd(piece_units, run[0][0])
        widest = gcd(PIECE_BYTES, stretch, box.row_offset, *layout.pitches[1:])
        gather_bytes = max(gather_bytes, widest)

    numbers = {axis.dst_stride: a for a, axis in enumerate(units.axes)}
    inside = [numbers[axis.dst_stride] for axis in box.axes]
    scale_varies, offset_varies = (
        sum((bits >> a & 1) << place for place, a in enumerate(inside))
        for bits in units.factor_axes
    )
    form = BoxForm(
        access_bytes=units.access_bytes,
        gather_bytes=gather_bytes,
        threads=min(512, max(64, 1 << round(log2(max(1, pieces / pieces_per_thread))))),
        shared_bytes=layout.nbytes,
        rows=tuple(axes[a] for a in box.row_axes),
        row_offset=box.row_offset,
        row_bytes=box.row_bytes,
        rows_aligned=chosen.rows_aligned,
        run=run,
        runs=runs,
        grain_bytes=grain_bytes,
        runs_aligned=run_alignment == grain_bytes,
        has_halo=chosen.has_halo,
        pieces_alike=len(run) <= 1 or pieces_aligned,
        swizzle_shift=layout.swizzle_shift,
        scale_varies=scale_varies,
        offset_varies=offset_varies,
        factor_room=(MAX_SHARED_BYTES - layout.nbytes) // 2,
    )

    steps = {numbers[loop.dst_stride]: loop.step for loop in order_grid(box)}
    cuts = [Cut(1, 1, 0, False, 0)] * len(units.axes)
    for place, (a, (extent, pitch)) in enumerate(zip(inside, axes, strict=True)):
        run_stride = units.axes[a].dst_stride if place < box.run_rank else 0
        cuts[a] = Cut(extent, steps.get(a, extent), pitch, place in box.row_axes, run_stride)
    order = *steps, *(a for a in range(len(cuts)) if a not in steps)
    return BoxPlan(items, form, units.index_bits, tuple(cuts), order, run_alignment)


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
