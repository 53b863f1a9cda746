"""Chooses a box kernel's swizzle of shared memory, by counting the gather's bank conflicts."""

from functools import lru_cache
from math import prod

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


@lru_cache(maxsize=256)
def choose_swizzle(
    run: SharedAxes, runs: SharedAxes, unit_bytes: int, origin: int, head_step: int
) -> int:
    """The best shift. Run n is taken to have `n * head_step % 16` bytes before its first piece."""
    piece_units = PIECE_BYTES // unit_bytes
    run_pieces = prod(extent for extent, _ in run) // piece_units
    numbers, pieces = np.divmod(np.arange(SAMPLED_THREADS)[:, None], run_pieces)
    heads = numbers * head_step % PIECE_BYTES // unit_bytes
    units = heads + pieces * piece_units + np.arange(piece_units)
    addresses = origin + _offsets(runs, numbers) + _offsets(run, units)

    shifts = np.array(SWIZZLE_SHIFTS)[:, None, None]
    swizzled = addresses ^ np.where(shifts > 0, (addresses >> shifts & 7) << 4, 0)
    # A swizzle costs arithmetic for each unit, so it has to save more than a few passes.
    costs = _passes(swizzled, unit_bytes) + (shifts.ravel() > 0) * piece_units / 2
    return SWIZZLE_SHIFTS[int(costs.argmin())]


def _offsets(axes: SharedAxes, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
    offsets = np.zeros_like(numbers)
    for extent, pitch in axes:
        numbers, index = np.divmod(numbers, extent)
        offsets += index * pitch
    return offsets


def _passes(addresses: NDArray[np.int64], unit_bytes: int) -> NDArray[np.float64]:
    """For each [option, thread, unit] table, the passes that a warp needs to gather its pieces."""
    # Wider units are served to a half or a quarter of the warp at a time.
    width = max(4, unit_bytes)
    banks = together = BANK_ROW_BYTES // width
    words = np.sort((addresses // width).swapaxes(1, 2).reshape(-1, together))
    is_new = np.diff(words, prepend=-1) != 0
    bins = np.arange(len(words))[:, None] * banks + words % banks
    load = np.bincount(bins[is_new], minlength=words.size).reshape(len(addresses), -1, banks)
    return np.asarray(load.max(axis=2).sum(axis=1) / (SAMPLED_THREADS // BANKS))
