"""Chooses how a box kernel's threads share out the gather, by counting bank conflicts."""

import numpy as np
from numpy.typing import NDArray

PIECE_BYTES = 16
BANKS = 32
BANK_ROW_BYTES = 4 * BANKS
SAMPLED_THREADS = 256
# The swizzle permutes address bits 4 to 6, so it has to be driven by higher ones.
SWIZZLE_SHIFTS = (0, *range(7, 14))

SharedAxes = tuple[tuple[int, int], ...]
"""(extent, pitch) pairs, fastest first."""


def spread_over_banks(
    run: SharedAxes, runs: SharedAxes, unit_bytes: int, origin: int, head_step: int
) -> tuple[int, int]:
    """The best (lanes, swizzle shift). Run n has `n * head_step % 16` bytes before its pieces."""
    piece_units = PIECE_BYTES // unit_bytes
    run_pieces = _count(run) // piece_units
    slots = np.arange(SAMPLED_THREADS)[:, None]
    shifts = np.array(SWIZZLE_SHIFTS)[:, None, None]

    options = []
    for lanes in {run_pieces, *(n for n in (8, 16, 32) if n < run_pieces and _count(runs) > 1)}:
        numbers = slots // lanes % _count(runs)
        pieces = (slots % lanes + slots // (lanes * _count(runs)) * lanes) % run_pieces
        heads = numbers * head_step % PIECE_BYTES // unit_bytes
        units = heads + pieces * piece_units + np.arange(piece_units)
        addresses = origin + _offsets(runs, numbers) + _offsets(run, units)
        swizzled = addresses ^ np.where(shifts > 0, (addresses >> shifts & 7) << 4, 0)
        idle_share = -run_pieces % lanes / run_pieces
        for shift, passes in zip(SWIZZLE_SHIFTS, _passes(swizzled, unit_bytes), strict=True):
            # Shared memory keeps up with DRAM at about 64 passes a warp and piece, so a few spare
            # passes matter less than idle lanes, short stores or the swizzle's arithmetic.
            cost = (16 + passes) * (1 + idle_share) + (shift > 0) * piece_units / 2 + 32 / lanes
            options.append((cost, -lanes, shift))
    _, negative_lanes, shift = min(options)
    return -negative_lanes, shift


def _count(axes: SharedAxes) -> int:
    return int(np.prod([extent for extent, _ in axes]))


def _offsets(axes: SharedAxes, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    offsets = np.zeros_like(numbers)
    for extent, pitch in axes:
        numbers, index = np.divmod(numbers, extent)
        offsets += index * pitch
    return offsets


def _passes(addresses: NDArray[np.int64], unit_bytes: int) -> list[float]:
    """For each [option, thread, unit] table, the passes that a warp needs to gather its pieces."""
    # Wider units are served to a half or a quarter of the warp at a time.
    width = max(4, unit_bytes)
    banks = together = BANK_ROW_BYTES // width
    words = np.sort((addresses // width).swapaxes(1, 2).reshape(-1, together))
    is_new = np.diff(words, prepend=-1) != 0
    bins = np.arange(len(words))[:, None] * banks + words % banks
    load = np.bincount(bins[is_new], minlength=words.size).reshape(len(addresses), -1, banks)
    return [float(total) for total in load.max(axis=2).sum(axis=1) / (SAMPLED_THREADS // BANKS)]
