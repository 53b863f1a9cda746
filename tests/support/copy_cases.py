"""Seeded pairs of strided views, and what a copy between them must leave in memory."""

from dataclasses import dataclass
from math import prod

import numpy as np

import restride as rs

ITEMSIZES = [1, 1, 1, 2, 2, 3, 3, 4, 4, 4, 8, 8, 16, 5, 6, 7, 12, 24, 33, 64, 100, 256, 300, 2500]
EXTENTS = [1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 15, 16, 17, 31, 32, 33, 64, 67, 100, 128, 250, 515, 1024]
MARGIN = 80


@dataclass(frozen=True)
class Placement:
    """Where a view lies in a block of `size` bytes."""

    shape: tuple
    strides: tuple
    itemsize: int
    offset: int
    size: int

    def view(self, block):
        return np.ndarray(self.shape, f"V{self.itemsize}", block, self.offset, self.strides)

    def byte_view(self, block):
        shape, strides = (*self.shape, self.itemsize), (*self.strides, 1)
        return np.ndarray(shape, "u1", block, self.offset, strides)

    @property
    def span(self):
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0)
        return self.offset + low, self.offset + high + self.itemsize


def random_shape(rng, max_items):
    shape = []
    many_tiny_axes = rng.random() < 0.15
    for _ in range(rng.integers(5, 15) if many_tiny_axes else rng.choice([1, 2, 2, 2, 3, 3, 4, 5])):
        fitting = [n for n in EXTENTS if n * prod(shape) <= max_items] or [1]
        shape.append(int(rng.choice(fitting[:7] if many_tiny_axes else fitting)))
    return tuple(int(n) for n in rng.permutation(shape))


def random_placement(rng, shape, itemsize, *, is_source, whole_items=False):
    """Any order of axes, at times with flips, steps, padding, broadcasts and odd addresses."""
    odd_bytes = 0 if whole_items else 0.15
    gaps = rng.choice([0, 0, 0.3]) if is_source else rng.choice([0, 0, 0, 0.3])
    flips = rng.choice([0, 0.4])
    order = range(len(shape) - 1, -1, -1) if rng.random() < 0.3 else rng.permutation(len(shape))
    strides, step, steps_left = [0] * len(shape), itemsize, 3
    for axis in order:
        if steps_left and rng.random() < gaps:
            steps_left -= 1
            padded = step + int(rng.integers(1, 20)) * (1 if rng.random() < odd_bytes else itemsize)
            step = padded if rng.random() < 0.6 else step * int(rng.integers(2, 4))
        if is_source and rng.random() < 0.04:
            strides[axis] = int(rng.choice([0, 0, itemsize]))
            continue
        strides[axis] = -step if rng.random() < flips else step
        step *= shape[axis]
    return place(rng, shape, strides, itemsize, odd_bytes)


def place(rng, shape, strides, itemsize, odd_bytes):
    """`odd_bytes` is the chance of an address that is aligned to nothing."""
    grain = 1 if rng.random() < odd_bytes else int(rng.choice([itemsize & -itemsize, 16, 64]))
    lead = 2 * 64 + int(rng.integers(64)) // grain * grain
    low, high = Placement(shape, tuple(strides), itemsize, 0, 0).span
    return Placement(shape, tuple(strides), itemsize, lead - low, lead + high - low + MARGIN)


def random_pair(rng, max_bytes, *, itemsizes=ITEMSIZES, whole_items=False):
    itemsize = int(rng.choice(itemsizes))
    shape = random_shape(rng, max_bytes // itemsize)
    return tuple(
        random_placement(rng, shape, itemsize, is_source=is_source, whole_items=whole_items)
        for is_source in (False, True)
    )


def windowed_strides(rng, shape, itemsize):
    """A source's: any number of axes may repeat, overlap, or differ by less than an item."""
    pitches = [0, 1, itemsize, itemsize, itemsize, int(rng.integers(200)), 1024, 4096]
    strides = []
    for extent in shape:
        stride = int(rng.choice([pitch for pitch in pitches if pitch * extent < 1 << 18]))
        if rng.random() < 0.3:
            stride += int(rng.choice([1, itemsize, 2 * itemsize, 64]))
        pitches += [stride, stride * extent]
        strides.append(-stride if rng.random() < 0.2 else stride)
    return strides


def interleaved_strides(rng, shape, itemsize):
    """A destination's: in pairs of axes, neither steps past the reach of the other."""
    order = rng.permutation(len(shape)).tolist()
    strides, step = [0] * len(shape), itemsize
    while order:
        axes = [order.pop()]
        if order and rng.random() < 0.5:
            axes.append(order.pop())
            # Coprime multiples first meet after as many steps as the shorter axis has items.
            least = min(shape[a] for a in axes)
            strides[axes[0]], strides[axes[1]] = step * least, step * (least + 1)
        else:
            strides[axes[0]] = step
        step += sum((shape[a] - 1) * strides[a] for a in axes)
        step += int(rng.choice([0, 0, 0, 1, itemsize, step]))
    return [-stride if rng.random() < 0.2 else stride for stride in strides]


def tangled_pair(rng, max_bytes, *, itemsizes=ITEMSIZES):
    """Layouts that slicing cannot make, on one side or both."""
    while True:
        dst, src = random_pair(rng, max_bytes, itemsizes=itemsizes)
        shape, itemsize, kind = dst.shape, dst.itemsize, rng.random()
        if kind < 0.4:
            dst = place(rng, shape, interleaved_strides(rng, shape, itemsize), itemsize, 0.3)
        if kind > 0.2:
            src = place(rng, shape, windowed_strides(rng, shape, itemsize), itemsize, 0.3)
        if dst.size < 40 * max_bytes:
            return dst, src


def round_pair(rng, max_bytes, *, itemsizes=None):
    """Aligned permutations whose extents are powers of two, or three times one."""
    itemsize = int(rng.choice([1, 1, 2, 2, 4, 8]))
    while True:
        shape = tuple(rng.choice([2, 3, 4, 16, 32, 48, 64, 128], rng.integers(2, 5)).tolist())
        if max_bytes // 8 < (size := prod(shape) * itemsize) <= max_bytes:
            break
    order = rng.permutation(len(shape))
    dst = np.empty(shape, f"V{itemsize}")
    src = np.empty([shape[a] for a in order], dst.dtype).transpose(np.argsort(order))
    return tuple(Placement(shape, each.strides, itemsize, 0, size) for each in (dst, src))


def random_block(rng, size):
    """Random bytes at an address that is a multiple of 64."""
    raw = rng.bit_generator.random_raw(size // 8 + 9).view("u1")
    start = -raw.ctypes.data % 64
    return raw[start : start + size]


def expected_block(dst, dst_block, src, src_block):
    """The destination's whole block after the copy, by NumPy, from a snapshot of the source."""
    expected = dst_block.copy()
    dst.byte_view(expected)[...] = src.byte_view(src_block.copy())
    return expected


def first_items(dst, src):
    """The offsets that the engine starts from: it walks the destination upwards."""
    corner = [n - 1 if stride < 0 else 0 for n, stride in zip(dst.shape, dst.strides, strict=True)]
    return tuple(side.offset + int(np.dot(corner, side.strides)) for side in (dst, src))


def simplified(dst, src):
    """The problem that the planners are given."""
    (step,) = rs.explain(*(side.view(np.empty(side.size, "u1")) for side in (dst, src))).steps
    return step.problem
