"""Seeded random cases, so that tuning cannot fit a fixed list."""

import math
from random import Random

from restride._bench.cases import Case, make_case

# An item of no NumPy type's size, such as a 3-byte pixel, is a last axis that stays in place.
# That is the same copy, and every peer can express it.
_DTYPES = {1: "uint8", 2: "int16", 4: "float32", 8: "float64", 16: "complex128"}
_ITEM_WEIGHTS = {1: 18, 2: 16, 4: 20, 8: 12, 16: 6, 3: 9, 12: 6, 6: 3}
_ITEM_WEIGHTS |= dict.fromkeys((5, 7, 9, 10, 11, 13, 14, 15), 1)
_RANK_WEIGHTS = {1: 3, 2: 14, 3: 16, 4: 14, 5: 10, 6: 7, 7: 4, 8: 4}
_RANK_WEIGHTS |= dict.fromkeys(range(9, 27), 2)
_MAX_GROWTH_FROM_GAPS = 3


def random_cases(
    count: int,
    seed: int = 0,
    *,
    gap_free: bool = False,
    min_bytes: int = 32 << 20,
    max_bytes: int = 256 << 20,
) -> list[Case]:
    """Return `count` copies of `min_bytes` to `max_bytes`. A larger count only adds cases.

    Either side may be flipped or unaligned, and unless `gap_free`, cropped or stepped.
    """
    if not 1024 <= min_bytes <= max_bytes // 2:
        raise ValueError(f"need 1024 <= min_bytes <= max_bytes / 2, not {min_bytes}, {max_bytes}")
    return [
        _random_case(Random(f"{seed}/{number}"), number, gap_free, min_bytes, max_bytes)
        for number in range(count)
    ]


def _random_case(rng: Random, number: int, gap_free: bool, min_bytes: int, max_bytes: int) -> Case:
    item = _pick(rng, _ITEM_WEIGHTS)
    rank = min(_pick(rng, _RANK_WEIGHTS), (max_bytes // item).bit_length() - 1)
    extents = _random_extents(rng, rank, min_bytes / item, max_bytes / item)
    axes = _random_axes(rng, rank)
    shape, index = _random_side(rng, extents, gap_free)
    dst_base, dst_index = _random_side(rng, [extents[axis] for axis in axes], gap_free)

    word = math.gcd(item, 16)
    if word < item:
        axes.append(rank)
        for side_shape, side_index in (shape, index), (dst_base, dst_index):
            side_shape.append(item // word)
            side_index.append(":")
    offset, dst_offset = (word * rng.randint(1, 15) * (rng.random() < 0.3) for _ in range(2))
    return make_case(
        f"{number:02}-rank{rank}-{item}B",
        _DTYPES[word],
        shape,
        index,
        axes=axes,
        offset=offset,
        dst_base=dst_base,
        dst_index=dst_index,
        dst_offset=dst_offset,
    )


def _pick(rng: Random, weights: dict[int, int]) -> int:
    return rng.choices(list(weights), list(weights.values()))[0]


def _random_extents(rng: Random, rank: int, min_items: float, max_items: float) -> list[int]:
    """Deal a budget of bits to the axes: one each, a few more to small ones, the rest at random."""
    styles = rng.choice([["odd"], ["power of two"], ["any"], ["odd", "power of two", "any"]])
    while True:
        spare_bits = max(0, rng.uniform(math.log2(min_items), math.log2(max_items)) - rank)
        small_axes = sum(rng.random() < 0.4 for _ in range(rank - 1))
        extents = []
        for axis in range(rank):
            if axis < small_axes:
                bits = rng.uniform(0, min(3, 2 * spare_bits / (rank - axis)))
            elif axis < rank - 1:
                bits = spare_bits * rng.betavariate(2, 2 * (rank - 1 - axis))
            else:
                bits = spare_bits
            extents.append(_round_extent(2 ** (1 + bits), rng.choice(styles)))
            spare_bits = max(0, spare_bits + 1 - math.log2(extents[-1]))
        if min_items <= math.prod(extents) <= max_items:
            rng.shuffle(extents)
            return extents


def _round_extent(extent: float, style: str) -> int:
    if style == "power of two":
        return 1 << round(math.log2(extent))
    return int(extent) | 1 if style == "odd" and extent > 2.5 else round(extent)


def _random_axes(rng: Random, rank: int) -> list[int]:
    """Shuffle the axes. Now and then the last one stays, so that whole rows move."""
    moved = rank - 1 if rank > 2 and rng.random() < 0.15 else rank
    axes = list(range(moved))
    for _ in range(3):  # Makes the order that changes nothing rare.
        if axes == sorted(axes):
            rng.shuffle(axes)
    return axes + list(range(moved, rank))


def _random_side(rng: Random, extents: list[int], gap_free: bool) -> tuple[list[int], list[str]]:
    """Return the shape of a base array, and the slices that pick `extents` from it."""
    shape = list(extents)
    picked = [range(extent) for extent in extents]
    for axis in _some_axes(rng, len(extents), chance=0 if gap_free else 0.5):
        extent = extents[axis]
        if rng.random() < 0.35:
            step, before, after = rng.choice([2, 2, 3]), 0, 0
        else:
            margin = rng.randint(1, max(1, min(64, extent // 3)))
            step, before = 1, rng.randint(0, margin)
            after = margin - before
        padded = before + extent * step + after
        if math.prod(shape) // extent * padded <= _MAX_GROWTH_FROM_GAPS * math.prod(extents):
            shape[axis], picked[axis] = padded, range(before, padded - after, step)
    for axis in _some_axes(rng, len(extents), chance=0.3):
        picked[axis] = picked[axis][::-1]
    return shape, [_slice_text(*pair) for pair in zip(picked, shape, strict=True)]


def _some_axes(rng: Random, rank: int, chance: float) -> list[int]:
    """Choose none, or up to three. The last axis is the hard one, so it is favoured."""
    if rng.random() >= chance:
        return []
    draws = range(rng.randint(1, 3))
    return sorted({rank - 1 if rng.random() < 0.25 else rng.randrange(rank) for _ in draws})


def _slice_text(picked: range, extent: int) -> str:
    first, last = (0, extent - 1) if picked.step > 0 else (extent - 1, 0)
    start = "" if picked[0] == first else picked[0]
    stop = "" if picked[-1] == last else picked[-1] + (1 if picked.step > 0 else -1)
    return f"{start}:{stop}:{picked.step}".removesuffix(":1")
