"""MRG32k3a (L'Ecuyer 1999): the difference of two linear recurrences of order 3.

If z^n is g0 + g1 z + g2 z^2 modulo a recurrence's characteristic polynomial, then its term n places
after x[i] is g0 x[i] + g1 x[i+1] + g2 x[i+2]. A jump applies one such polynomial for each bit of n.
"""

import numpy as np
from numba import float32, float64, int64, uint32, uint64

from restride.random import _api as api
from restride.random._engines import MRG, implements
from restride.random._primitives import Float, State, Word, Words, add, div, jitable, mul
from restride.random._pseudo import forget_spares

_M1 = 4294967087
_M2 = 4294944443
_LOG2_SUBSEQUENCE = 76
_LOG2_SEQUENCE = 127
_TO_UNIT_INTERVAL = 2.3283065498378288e-10
_ZERO_SEED = np.uint64(0xAAAAAAAA55555555)


def _doubling_jumps(weights: tuple[int, int, int], modulus: int) -> list[list[int]]:
    """z^(2^k) for every k that a jump can need, given the weights of the last three terms."""
    jumps = [[0, 1, 0]]
    while len(jumps) < _LOG2_SEQUENCE + 64:
        square = [0] * 5
        for i, left in enumerate(jumps[-1]):
            for j, right in enumerate(jumps[-1]):
                square[i + j] += left * right
        for top in (4, 3):
            for i, weight in enumerate(weights):
                square[top - 3 + i] += weight * square[top]
        jumps.append([coefficient % modulus for coefficient in square[:3]])
    return jumps


_JUMPS_A = np.array(_doubling_jumps((-810728, 1403580, 0), _M1), np.uint32)
_JUMPS_B = np.array(_doubling_jumps((-1370589, 0, 527612), _M2), np.uint32)


@jitable
def _next_a(a0: Word, a1: Word) -> Word:
    return uint32((uint64(1403580) * a1 + uint64(810728) * (uint64(_M1) - a0)) % uint64(_M1))


@jitable
def _next_b(b0: Word, b2: Word) -> Word:
    return uint32((uint64(527612) * b2 + uint64(1370589) * (uint64(_M2) - b0)) % uint64(_M2))


@jitable
def _combine(g: Words, x0: Word, x1: Word, x2: Word, m: Word) -> Word:
    # A product leaves room in 64 bits for one remainder.
    return uint32(((uint64(g[0]) * x0 % m + uint64(g[1]) * x1) % m + uint64(g[2]) * x2) % m)


@jitable
def _jump(state: State, n: Word, log2_unit: Word) -> None:
    m1, m2, row = uint64(_M1), uint64(_M2), int64(log2_unit)
    while n:
        if n & 1:
            g = _JUMPS_A[row, 0], _JUMPS_A[row, 1], _JUMPS_A[row, 2]
            a0, a1, a2 = state.a0, state.a1, state.a2
            a3, a4 = _next_a(a0, a1), _next_a(a1, a2)
            state.a0 = _combine(g, a0, a1, a2, m1)
            state.a1 = _combine(g, a1, a2, a3, m1)
            state.a2 = _combine(g, a2, a3, a4, m1)

            g = _JUMPS_B[row, 0], _JUMPS_B[row, 1], _JUMPS_B[row, 2]
            b0, b1, b2 = state.b0, state.b1, state.b2
            b3 = _next_b(b0, b2)
            state.b0 = _combine(g, b0, b1, b2, m2)
            state.b1 = _combine(g, b1, b2, b3, m2)
            state.b2 = _combine(g, b2, b3, _next_b(b1, b3), m2)
        n >>= 1
        row += 1


@jitable
def _draw(state: State) -> Float:
    """The next output, from 1 to m1, as a float64."""
    a, b = _next_a(state.a0, state.a1), _next_b(state.b0, state.b2)
    state.a0, state.a1, state.a2 = state.a1, state.a2, a
    state.b0, state.b1, state.b2 = state.b1, state.b2, b
    return float64(uint32(a - b if a > b else a - b + uint64(_M1)))


@implements(api.init, MRG)
def init(seed: Word, subsequence: Word, offset: Word, state: State) -> None:
    if uint64(seed) == _ZERO_SEED:
        raise ValueError(
            "the seed 0xAAAAAAAA55555555 makes MRG32k3a return one value for ever: choose another"
        )
    p = q = uint64(12345)
    if seed != 0:
        p *= uint64(uint32(seed) ^ 0x55555555)
        q *= (uint64(seed) >> 32) ^ uint64(0xAAAAAAAA)
    state.a0, state.a1, state.a2 = p % uint64(_M1), q % uint64(_M1), p % uint64(_M1)
    state.b0, state.b1, state.b2 = q % uint64(_M2), p % uint64(_M2), q % uint64(_M2)
    _jump(state, uint64(subsequence), _LOG2_SUBSEQUENCE)
    _jump(state, uint64(offset), 0)
    forget_spares(state)


@implements(api.skipahead, MRG)
def skipahead(n: Word, state: State) -> None:
    _jump(state, uint64(n), 0)


@implements(api.skipahead_subsequence, MRG)
def skipahead_subsequence(n: Word, state: State) -> None:
    _jump(state, uint64(n), _LOG2_SUBSEQUENCE)


@implements(api.skipahead_sequence, MRG)
def skipahead_sequence(n: Word, state: State) -> None:
    _jump(state, uint64(n), _LOG2_SEQUENCE)


@implements(api.rand, MRG)
def rand(state: State) -> Word:
    return uint32(min(int64(mul(_draw(state), 1.000000048662)), 0xFFFFFFFF))


@implements(api.uniform_double, MRG)
def uniform_double(state: State) -> Float:
    return mul(_draw(state), _TO_UNIT_INTERVAL)


@implements(api.uniform, MRG)
def uniform(state: State) -> Float:
    return float32(api.uniform_double(state))


@implements(api.fine_uniform, MRG)
def fine_uniform(state: State) -> Float:
    whole = add(_draw(state), -1.0)
    return div(add(whole, api.uniform_double(state)), _M1)
