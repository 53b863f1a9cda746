"""What each bulk fill makes of its Philox counters. This mapping is frozen.

A recipe's function takes (seed, position, block, a, b), where a and b are the distribution's
parameters, and returns one block of output as a tuple.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
from numba import float32, float64, int32, int64, uint64

from restride.random._elementary import exp32, exp64
from restride.random._philox import block_of_words
from restride.random._poisson import MAX_ATTEMPTS, REJECTION_RATE, attempt_count, count_by_search
from restride.random._primitives import Float, Word, Words, floor, fma, jitable, mul
from restride.random._transforms import (
    bfloat16_below,
    bfloat16_nearest,
    box_muller32,
    box_muller64,
    float16_below,
    float16_nearest,
    float32_of_word,
    float64_of_two_words,
)

BlockFunction = Callable[[Word, Word, Word, Float, Float], Words]

# A Poisson element owns as many counters as it can need, out of a call's 2^64.
POISSON_INDICES = 2**64 // MAX_ATTEMPTS


class Recipe(NamedTuple):
    name: str
    function: BlockFunction
    block_bytes: int


@jitable
def _bits(seed: Word, position: Word, block: Word, a: Float, b: Float) -> Words:
    return block_of_words(seed, position, block)


# Bulk uniforms lie in [0, 1): they keep only as many bits as the type holds, so nothing rounds up.


@jitable
def _top_24_bits(word: Word) -> Float:
    return mul(float32(int32(word >> 8)), 2.0**-24)


@jitable
def _top_53_bits(low: Word, high: Word) -> Float:
    return mul(float64(int64(((uint64(high) << 32) | low) >> 11)), 2.0**-53)


@jitable
def _uniform32(seed: Word, position: Word, block: Word, a: Float, b: Float) -> Words:
    x, y, z, w = block_of_words(seed, position, block)
    return _top_24_bits(x), _top_24_bits(y), _top_24_bits(z), _top_24_bits(w)


@jitable
def _uniform64(seed: Word, position: Word, block: Word, a: Float, b: Float) -> Words:
    x, y, z, w = block_of_words(seed, position, block)
    return _top_53_bits(x, y), _top_53_bits(z, w)


@jitable
def _normal32(seed: Word, position: Word, block: Word, a: Float, b: Float) -> Words:
    w0, w1, w2, w3 = block_of_words(seed, position, block)
    x, y = box_muller32(float32_of_word(w0), float32_of_word(w1))
    z, w = box_muller32(float32_of_word(w2), float32_of_word(w3))
    return fma(x, b, a), fma(y, b, a), fma(z, b, a), fma(w, b, a)


@jitable
def _normal64(seed: Word, position: Word, block: Word, a: Float, b: Float) -> Words:
    w0, w1, w2, w3 = block_of_words(seed, position, block)
    x, y = box_muller64(float64_of_two_words(w0, w1), float64_of_two_words(w2, w3))
    return fma(x, b, a), fma(y, b, a)


@jitable
def _log_normal32(seed: Word, position: Word, block: Word, a: Float, b: Float) -> Words:
    x, y, z, w = _normal32(seed, position, block, a, b)
    return exp32(x), exp32(y), exp32(z), exp32(w)


@jitable
def _log_normal64(seed: Word, position: Word, block: Word, a: Float, b: Float) -> Words:
    x, y = _normal64(seed, position, block, a, b)
    return exp64(x), exp64(y)


@jitable
def _poisson(seed: Word, position: Word, index: Word, lam: Float) -> Float:
    for attempt in range(MAX_ATTEMPTS):
        x, y, z, w = block_of_words(seed, position, index * uint64(MAX_ATTEMPTS) + uint64(attempt))
        u = float64_of_two_words(x, y)
        if lam < REJECTION_RATE:
            return count_by_search(u, lam)
        count = attempt_count(u, float64_of_two_words(z, w), lam)
        if count >= 0.0:
            return count
    return floor(lam)


_FULL_WIDTH = {
    "uniform": (_uniform32, _uniform64),
    "normal": (_normal32, _normal64),
    "log_normal": (_log_normal32, _log_normal64),
}
_NEAREST = {"float16": float16_nearest, "bfloat16": bfloat16_nearest}
_BELOW = {"float16": float16_below, "bfloat16": bfloat16_below}

BITS = Recipe("bits", _bits, 16)


@functools.cache
def continuous(sampler: str, dtype: str) -> Recipe:
    name = f"{sampler}_{dtype}"
    single, double = _FULL_WIDTH[sampler]
    if dtype not in _NEAREST:
        return Recipe(name, single if dtype == "float32" else double, 16)
    narrow = (_BELOW if sampler == "uniform" else _NEAREST)[dtype]

    @jitable
    def narrowed(seed: Word, position: Word, block: Word, a: Float, b: Float) -> Words:
        x, y, z, w = single(seed, position, block, a, b)
        return narrow(x), narrow(y), narrow(z), narrow(w)

    return Recipe(name, narrowed, 8)


@functools.cache
def poisson(dtype: str) -> Recipe:
    """A block is one element. `a` is the rate, and `b` the count at which the type saturates."""
    if dtype.startswith("int"):
        return poisson(f"u{dtype}")
    convert: Any = _NEAREST.get(dtype) or getattr(numba, dtype)
    via = float32 if dtype in _NEAREST else int64

    @jitable
    def converted(seed: Word, position: Word, block: Word, a: Float, b: Float) -> Words:
        return (convert(via(min(_poisson(seed, position, block, a), b))),)

    return Recipe(f"poisson_{dtype}", converted, 2 if dtype in _NEAREST else convert.bitwidth // 8)
