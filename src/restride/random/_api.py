"""The functions that kernels call. Each generator's module supplies their bodies."""

from typing import Any, NamedTuple

from restride.random._engines import per_engine
from restride.random._primitives import Float, State, Vector, Word


class uint32x4(NamedTuple):
    """Four uint32 values."""

    x: int
    y: int
    z: int
    w: int


class float32x2(NamedTuple):
    """Two float32 values."""

    x: float
    y: float


class float32x4(NamedTuple):
    """Four float32 values."""

    x: float
    y: float
    z: float
    w: float


class float64x2(NamedTuple):
    """Two float64 values."""

    x: float
    y: float


@per_engine
def init(*arguments: Any, **keywords: Any) -> None:
    """Set up a state, which is the last argument.

    - Philox, XORWOW, MRG32k3a and Test: `init(seed, subsequence, offset, state)`
    - Sobol: `init(vectors, offset, state)`
    - Scrambled Sobol: `init(vectors, scramble_constant, offset, state)`
    """


@per_engine
def skipahead(n: Word, state: State) -> None:
    """Move on by `n` draws."""


@per_engine
def skipahead_sequence(n: Word, state: State) -> None:
    """Move on by `n` times 2^66 draws for Philox, 2^67 for XORWOW and 2^127 for MRG32k3a."""


@per_engine
def skipahead_subsequence(n: Word, state: State) -> None:
    """Move an MRG32k3a state on by `n` times 2^76 draws."""


@per_engine
def rand(state: State) -> Word:
    """One draw: a uint32, or a uint64 from a 64-bit Sobol state."""


@per_engine
def rand4(state: State) -> Vector:
    """Four draws from a Philox state, as a `uint32x4`."""


@per_engine
def uniform(state: State) -> Float:
    """A float32 in (0, 1]."""


@per_engine
def uniform_double(state: State) -> Float:
    """A float64 in (0, 1]. Only XORWOW and 64-bit Sobol states give it over 32 random bits."""


@per_engine
def uniform2_double(state: State) -> Vector:
    """A `float64x2` in (0, 1] from a Philox state, with 53 random bits each."""


@per_engine
def uniform4(state: State) -> Vector:
    """A `float32x4` in (0, 1] from a Philox state."""


@per_engine
def normal(state: State) -> Float:
    """A standard normal float32."""


@per_engine
def normal_double(state: State) -> Float:
    """A standard normal float64."""


@per_engine
def normal2(state: State) -> Vector:
    """A standard normal `float32x2` from a Philox, XORWOW or MRG32k3a state."""


@per_engine
def normal2_double(state: State) -> Vector:
    """A standard normal `float64x2` from a Philox, XORWOW or MRG32k3a state."""


@per_engine
def normal4(state: State) -> Vector:
    """A standard normal `float32x4` from a Philox state."""


@per_engine
def log_normal(state: State, mean: Float, stddev: Float) -> Float:
    """A float32 whose logarithm is normal.

    As in cuRAND, a pseudo-random state makes two values at a time, so every second call returns
    one that was made with the `mean` and `stddev` of the call before.
    """


@per_engine
def log_normal_double(state: State, mean: Float, stddev: Float) -> Float:
    """A float64 whose logarithm is normal. It comes in pairs as `log_normal` does."""


@per_engine
def log_normal2(state: State, mean: Float, stddev: Float) -> Vector:
    """A log-normal `float32x2` from a Philox, XORWOW or MRG32k3a state."""


@per_engine
def log_normal2_double(state: State, mean: Float, stddev: Float) -> Vector:
    """A log-normal `float64x2` from a Philox, XORWOW or MRG32k3a state."""


@per_engine
def log_normal4(state: State, mean: Float, stddev: Float) -> Vector:
    """A log-normal `float32x4` from a Philox state."""


@per_engine
def poisson(state: State, lam: Float) -> Word:
    """A Poisson count as a uint32, which saturates. A negative or NaN rate gives 0."""


@per_engine
def poisson4(state: State, lam: Float) -> Vector:
    """Four Poisson counts from a Philox state, as a `uint32x4`."""


@per_engine
def fine_uniform(state: State) -> Float:
    """A float64 in (0, 1] with at least 53 random bits, from two draws. Not public."""
