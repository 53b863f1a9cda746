"""Philox4x32-10 (Salmon, Moraes, Dror and Shaw 2011), and the samplers that only it offers.

The counter's low half is a block number and its high half a subsequence. A state holds the four
words of its current block, and which of them comes next.
"""

from numba import uint32, uint64

from restride.random import _api as api
from restride.random._api import float32x4, float64x2, uint32x4
from restride.random._elementary import exp32
from restride.random._engines import PHILOX, implements
from restride.random._primitives import (
    Float,
    State,
    Vector,
    Word,
    Words,
    fma,
    jitable,
    wide_product,
)
from restride.random._pseudo import forget_spares
from restride.random._transforms import box_muller32, float32_of_word, float64_of_two_words


@jitable
def block_of_words(seed: Word, subsequence: Word, block: Word) -> Words:
    """The four words at a counter. The arguments are uint64."""
    # The high halves of these variables hold junk. Dropping it only where it matters, at the
    # products, lets vectorised code stay in 64-bit lanes.
    c0, c1, c2, c3 = block, block >> 32, subsequence, subsequence >> 32
    k0, k1 = seed, seed >> 32
    for _ in range(10):
        p = wide_product(uint32(c0), uint32(0xD2511F53))
        q = wide_product(uint32(c2), uint32(0xCD9E8D57))
        c0, c1, c2, c3 = (q >> 32) ^ c1 ^ k0, q, (p >> 32) ^ c3 ^ k1, p
        k0, k1 = k0 + uint64(0x9E3779B9), k1 + uint64(0xBB67AE85)
    return uint32(c0), uint32(c1), uint32(c2), uint32(c3)


@jitable
def _move(state: State, subsequences: Word, blocks: Word) -> None:
    state.block += blocks
    state.subsequence += subsequences + uint64(state.block < blocks)
    words = block_of_words(state.seed, state.subsequence, state.block)
    state.w0, state.w1, state.w2, state.w3 = words


@implements(api.init, PHILOX)
def init(seed: Word, subsequence: Word, offset: Word, state: State) -> None:
    state.seed, state.subsequence, state.block, state.next_word = seed, subsequence, 0, 0
    api.skipahead(uint64(offset), state)
    forget_spares(state)


@implements(api.skipahead, PHILOX)
def skipahead(n: Word, state: State) -> None:
    words = state.next_word + (uint64(n) & uint64(3))
    state.next_word = words & uint64(3)
    _move(state, uint64(0), (uint64(n) >> 2) + (words >> 2))


@implements(api.skipahead_sequence, PHILOX)
def skipahead_sequence(n: Word, state: State) -> None:
    _move(state, uint64(n), uint64(0))


@implements(api.rand, PHILOX)
def rand(state: State) -> Word:
    n = state.next_word
    word = (state.w3 if n & 1 else state.w2) if n & 2 else (state.w1 if n & 1 else state.w0)
    state.next_word = (n + uint64(1)) & uint64(3)
    if state.next_word == 0:
        _move(state, uint64(0), uint64(1))
    return word


@implements(api.rand4, PHILOX)
def rand4(state: State) -> Vector:
    w0, w1, w2, w3 = state.w0, state.w1, state.w2, state.w3
    _move(state, uint64(0), uint64(1))
    if state.next_word == 0:
        return uint32x4(w0, w1, w2, w3)
    if state.next_word == 1:
        return uint32x4(w1, w2, w3, state.w0)
    if state.next_word == 2:
        return uint32x4(w2, w3, state.w0, state.w1)
    return uint32x4(w3, state.w0, state.w1, state.w2)


@implements(api.uniform2_double, PHILOX)
def uniform2_double(state: State) -> Vector:
    x, y, z, w = api.rand4(state)
    return float64x2(float64_of_two_words(x, y), float64_of_two_words(z, w))


@implements(api.uniform4, PHILOX)
def uniform4(state: State) -> Vector:
    x, y, z, w = api.rand4(state)
    return float32x4(float32_of_word(x), float32_of_word(y), float32_of_word(z), float32_of_word(w))


@implements(api.normal4, PHILOX)
def normal4(state: State) -> Vector:
    u = api.uniform4(state)
    x, y = box_muller32(u.x, u.y)
    z, w = box_muller32(u.z, u.w)
    return float32x4(x, y, z, w)


@implements(api.log_normal4, PHILOX)
def log_normal4(state: State, mean: Float, stddev: Float) -> Vector:
    x, y, z, w = api.normal4(state)
    return float32x4(
        exp32(fma(x, stddev, mean)),
        exp32(fma(y, stddev, mean)),
        exp32(fma(z, stddev, mean)),
        exp32(fma(w, stddev, mean)),
    )


@implements(api.poisson4, PHILOX)
def poisson4(state: State, lam: Float) -> Vector:
    x = y = z = w = uint32(0)
    for _ in range(4):  # a loop, so that the sampler is inlined once
        x, y, z, w = y, z, w, api.poisson(state, lam)
    return uint32x4(x, y, z, w)
