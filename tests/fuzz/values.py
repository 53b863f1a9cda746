"""Mostly plausible values, with some at the limits of C's integers and some of the wrong type."""

import ml_dtypes
import numpy as np

import restride as rs

INT64 = range(-(2**63), 2**63)
DTYPES = [
    *map(np.dtype, ["u1", "?", "<i2", ">i4", "<f4", "<f8", "c16", "S3", "U2", "V5", "M8[s]"]),
    np.dtype("u1,<f8"),
    np.dtype(ml_dtypes.bfloat16),
]


class Index:
    def __init__(self, value):
        self.value = value

    def __index__(self):
        return self.value


class Shrinker:
    """An integer that empties the list that it is being read from."""

    def __init__(self, holder):
        self.holder = holder

    def __index__(self):
        self.holder.clear()
        return 1


def extreme(rng):
    power = rng.choice([7, 8, 16, 30, 31, 32, 33, 40, 59, 60, 61, 62, 62, 63, 63, 64, 100])
    return rng.choice([1, 1, -1]) * (2**power + rng.choice([-2, -1, -1, 0, 0, 1]))


def integer(rng, low=-4, high=6):
    return extreme(rng) if rng.random() < 0.1 else rng.randint(low, high)


def rank(rng):
    return rng.choice([6, 9, 32, 63, 64, 64, 65]) if rng.random() < 0.08 else rng.randint(0, 4)


def shape_and_strides(rng):
    """They may be too large for a layout, or have a negative extent."""
    ndim, wildness = rank(rng), rng.choice([0, 0, 0, 0.4])
    extents = [0, 1, 1, 2, 2, 3, 4, 5, 8] if ndim < 6 else [1] * ndim + [2] * 5
    shape = [extreme(rng) if rng.random() < wildness else rng.choice(extents) for _ in range(ndim)]
    strides, step = [0] * ndim, 1
    for axis in rng.sample(range(ndim), ndim) if rng.random() < 0.6 else reversed(range(ndim)):
        strides[axis] = step * rng.choice([1, 1, 1, 1, -1])
        step *= max(shape[axis], 1)
        if rng.random() < 0.15:
            strides[axis] = rng.randint(-9, 9)
        if rng.random() < wildness:
            strides[axis] = extreme(rng) // rng.choice([1, 2, 8, max(shape[axis] - 1, 1)])
    return tuple(shape), tuple(strides)


def type_string(rng):
    pieces = [*"<>|=biufcSUVMmOTa?,:()[] -\0é", "1", "2", "4", "8", "16", "0", "9" * 10, "9" * 25]
    return "".join(rng.choices([*pieces, "[s]", "(2,)", "i4", "float", "_x"], k=rng.randint(0, 5)))


_ODDITIES = [
    *(None, True, False, ..., 1.0, 2.5, float("nan"), float("inf"), 1j, 10**5000, -(10**5000)),
    *("", "C", "F", "K", "cpu", "rgb", "\ud800", b"", b"\1\2", bytes(16), int, object, range(3)),
    *(np.int8(-1), np.uint64(2**64 - 1), np.True_, np.float32(1), np.dtype("O"), np.dtype("S")),
    *(np.array(2), np.array([1, 0]), np.array([[1.5]]), np.array([]), np.array([None, 1])),
    *(np.dtype(("i2", (2,))), np.dtype([]), frozenset([1]), Index("1"), range(10**30)),
    rs.StridedLayout.__new__(rs.StridedLayout),
    rs.NDBuffer.__new__(rs.NDBuffer),
]


def junk(rng, depth=2):
    kind = rng.randrange(12 if depth else 8)
    if kind < 2:
        return integer(rng)
    if kind == 2:
        return rng.choice([extreme(rng), Index(integer(rng))])
    if kind == 3:
        return rng.choice([type_string(rng), rng.choice(DTYPES)])
    if kind < 8:
        return rng.choice(_ODDITIES)
    items = [junk(rng, depth - 1) for _ in range(rng.randint(0, 3))]
    if kind == 8:
        return rng.choice([slice(*items or [None]), dict(enumerate(items))])
    if kind == 9 and depth == 2:  # Nested, it would crash numpy.dtype, which arguments reach.
        items.insert(0, Shrinker(items))
    return tuple(items) if kind == 10 else items


def mutated(rng, value):
    """`value` with one change, at any depth."""
    if isinstance(value, tuple | list) and value and rng.random() < 0.85:
        items, place, change = list(value), rng.randrange(len(value)), rng.random()
        if change < 0.1:
            del items[place]
        elif change < 0.2:
            items.insert(place, rng.choice([items[place], junk(rng)]))
        else:
            items[place] = mutated(rng, items[place])
        return type(value)(items)
    if isinstance(value, bytes) and rng.random() < 0.8:
        return damaged(rng, value)
    if type(value) is int and rng.random() < 0.7:
        return rng.choice([value + 1, value - 1, -value, 2 * value, 0, extreme(rng)])
    if isinstance(value, str) and rng.random() < 0.6:
        return type_string(rng)
    return junk(rng)


def damaged(rng, data):
    """With a stretch cut out, repeated, zeroed or replaced, or a bit flipped."""
    start, stop = sorted(rng.choice([0, len(data), rng.randint(0, len(data))]) for _ in range(2))
    part = data[start:stop]
    flipped = bytes(byte ^ 1 << rng.randrange(8) for byte in part[:1]) + part[1:]
    parts = [b"", 2 * part, bytes(len(part)), rng.randbytes(rng.randint(1, 40)), flipped]
    return data[:start] + rng.choice(parts) + data[stop:]
