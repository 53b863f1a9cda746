"""Sobol sequences in Gray-code order. A state is one dimension, and a sampler takes one draw.

Normal and Poisson values invert the CDF, which keeps the even spread of the points.
"""

from collections.abc import Callable
from typing import Any

from numba import extending, float64, int64, types, uint32, uint64

from restride.random import _api as api
from restride.random._elementary import exp32, exp64, normal_quantile32, normal_quantile64
from restride.random._engines import SCRAMBLED32, SCRAMBLED64, SOBOL32, SOBOL64, Engine, implements
from restride.random._poisson import (
    SERIES_RATE,
    count_by_search,
    count_by_series,
    saturated,
    usable_rate,
)
from restride.random._primitives import (
    JIT_OPTIONS,
    Float,
    State,
    Word,
    Words,
    add,
    div,
    fma,
    jitable,
    trailing_zeros,
)
from restride.random._transforms import float32_of_word, float64_of_53_bits

_ALL = (SOBOL32, SOBOL64, SCRAMBLED32, SCRAMBLED64)


def _holds(vectors: Words, count: int) -> bool:
    """Whether an array has `count` items. A pointer is taken on trust."""
    return len(vectors) == count


def _choose_holds(vectors: Any, count: Any) -> Callable[..., bool]:
    return _holds if isinstance(vectors, types.Array) else lambda vectors, count: True


extending.overload(_holds, jit_options=JIT_OPTIONS, strict=False)(_choose_holds)


@jitable
def _start(state: State, vectors: Words, first_point: Word, offset: Word) -> None:
    if not _holds(vectors, len(state.vectors)):
        raise ValueError(
            "a Sobol state needs one direction vector for each of its 32 or 64 bits: "
            "pass a whole row of the table"
        )
    for bit in range(len(state.vectors)):
        state.vectors[bit] = vectors[bit]
    state.index, state.point = 0, first_point
    api.skipahead(offset, state)


@implements(api.init, SOBOL32, SOBOL64)
def init(vectors: Words, offset: Word, state: State) -> None:
    _start(state, vectors, uint64(0), uint64(offset))


@implements(api.init, SCRAMBLED32, SCRAMBLED64)
def init_scrambled(vectors: Words, scramble_constant: Word, offset: Word, state: State) -> None:
    state.scramble_constant = scramble_constant
    _start(state, vectors, uint64(scramble_constant), uint64(offset))


@implements(api.skipahead, *_ALL)
def skipahead(n: Word, state: State) -> None:
    before = uint64(state.index)
    state.index = before + uint64(n)
    changed = before ^ uint64(state.index)
    changed ^= changed >> 1
    while changed:
        state.point ^= state.vectors[trailing_zeros(changed)]
        changed &= changed - uint64(1)


@implements(api.rand, *_ALL)
def rand(state: State) -> Word:
    point = state.point
    last_bit = uint64(1) << (len(state.vectors) - 1)
    state.point ^= state.vectors[trailing_zeros(~uint64(state.index) | last_bit)]
    state.index += uint32(1)
    return point


@implements(api.uniform, SOBOL64, SCRAMBLED64)
def uniform(state: State) -> Float:
    return float32_of_word(uint32(api.rand(state) >> 32))


@implements(api.uniform_double, SOBOL64, SCRAMBLED64)
def uniform_double(state: State) -> Float:
    return float64_of_53_bits(api.rand(state) >> 11)


@implements(api.log_normal, *_ALL)
def log_normal(state: State, mean: Float, stddev: Float) -> Float:
    return exp32(fma(api.normal(state), stddev, mean))


@implements(api.log_normal_double, *_ALL)
def log_normal_double(state: State, mean: Float, stddev: Float) -> Float:
    return exp64(fma(api.normal_double(state), stddev, mean))


# The upper half mirrors the lower, where floats are dense, so both tails are finite and accurate.


@jitable
def _normal32(word: Word) -> Float:
    upper = word > 0x80000000
    value = normal_quantile32(float32_of_word(uint32(~word) if upper else word))
    return -value if upper else value


@jitable
def _normal64(cell: Word, cells: Word) -> Float:
    """The normal quantile at the middle of one of `cells` equal parts of the unit interval."""
    upper = cell > cells >> 1
    middle = add(float64(cells - 1 - cell if upper else cell), 0.5)
    value = normal_quantile64(div(middle, cells))
    return -value if upper else value


@jitable
def _poisson(cell: Word, cells: Word, rate: Float) -> Word:
    if rate >= SERIES_RATE:
        return saturated(count_by_series(_normal64(cell, cells), rate))
    middle = div(add(float64(cell), 0.5), cells)
    return saturated(count_by_search(min(middle, 1 - 2.0**-53), rate))


def _implement_inversions(bits: int, *engines: Engine) -> None:
    beyond_32, beyond_53, cells = bits - 32, max(bits - 53, 0), 1 << min(bits, 53)

    @implements(api.normal, *engines)
    def normal(state: State) -> Float:
        return _normal32(uint32(api.rand(state) >> beyond_32))

    @implements(api.normal_double, *engines)
    def normal_double(state: State) -> Float:
        return _normal64(int64(api.rand(state) >> beyond_53), cells)

    @implements(api.poisson, *engines)
    def poisson(state: State, lam: Float) -> Word:
        return _poisson(int64(api.rand(state) >> beyond_53), cells, usable_rate(lam))


_implement_inversions(32, SOBOL32, SCRAMBLED32)
_implement_inversions(64, SOBOL64, SCRAMBLED64)
