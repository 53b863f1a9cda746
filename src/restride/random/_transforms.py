"""Pure functions from random words to uniform and normal values."""

from numba import float32, float64, int64, uint32, uint64

from restride.random._elementary import log32, log64, sincos32, sincos64
from restride.random._primitives import Float, Word, fma, jitable, mul, sqrt

# cuRAND's uniforms lie in (0, 1]: the largest words round up to 1, and none gives 0.


@jitable
def float32_of_word(word: Word) -> Float:
    return fma(float32(uint32(word)), 2.0**-32, 2.0**-33)


@jitable
def float64_of_word(word: Word) -> Float:
    return fma(float64(uint32(word)), 2.0**-32, 2.0**-32)


@jitable
def float64_of_53_bits(bits: Word) -> Float:
    return fma(float64(int64(bits)), 2.0**-53, 2.0**-54)


@jitable
def float64_of_two_words(first: Word, second: Word) -> Float:
    return float64_of_53_bits(uint64(first) ^ (uint64(second) << 21))


@jitable
def box_muller32(u: Float, v: Float) -> tuple[Float, Float]:
    radius = sqrt(mul(log32(u), -2.0))
    sine, cosine = sincos32(v)
    return mul(radius, sine), mul(radius, cosine)


@jitable
def box_muller64(u: Float, v: Float) -> tuple[Float, Float]:
    radius = sqrt(mul(log64(u), -2.0))
    sine, cosine = sincos64(v)
    return mul(radius, sine), mul(radius, cosine)
