"""Direction vectors and scramble constants: Joe and Kuo's, cuRAND's scramble, and our own."""

import ctypes
import enum
import functools
import hashlib
from importlib import resources
from typing import Any

import numpy as np
from numpy.typing import NDArray

from restride.random._checks import integer

_DIMENSIONS = 20000
_BIT_VALUES = np.uint64(1) << np.arange(63, -1, -1, dtype=np.uint64)  # the first digit comes first


class DirectionVectorSet(enum.IntEnum):
    """The tables that `get_direction_vectors32` and `get_direction_vectors64` offer."""

    DIRECTION_VECTORS_32_JOEKUO6 = 101
    SCRAMBLED_DIRECTION_VECTORS_32_JOEKUO6 = 102
    DIRECTION_VECTORS_64_JOEKUO6 = 103
    SCRAMBLED_DIRECTION_VECTORS_64_JOEKUO6 = 104


def get_direction_vectors32(set_: DirectionVectorSet | int, size: int) -> NDArray[np.uint32]:
    """The (size, 32) vectors of the first dimensions. The scrambled set comes from libcurand."""
    if _is_scrambled(set_, 32):
        return _read_curand("DirectionVectors32", np.uint32, (_size(size), 32), set_)
    return _top_halves(_joe_kuo(_size(size))[:, :32])


def get_direction_vectors64(set_: DirectionVectorSet | int, size: int) -> NDArray[np.uint64]:
    """The (size, 64) vectors of the first dimensions. The scrambled set comes from libcurand."""
    if _is_scrambled(set_, 64):
        return _read_curand("DirectionVectors64", np.uint64, (_size(size), 64), set_)
    return _joe_kuo(_size(size))


def get_scramble_constants32(size: int) -> NDArray[np.uint32]:
    """cuRAND's constants for the first dimensions, read from libcurand."""
    return _read_curand("ScrambleConstants32", np.uint32, (_size(size),))


def get_scramble_constants64(size: int) -> NDArray[np.uint64]:
    """cuRAND's constants for the first dimensions, read from libcurand."""
    return _read_curand("ScrambleConstants64", np.uint64, (_size(size),))


def get_seeded_scramble32(seed: int, size: int) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """`get_seeded_scramble64` cut down to 32 bits."""
    vectors, constants = get_seeded_scramble64(seed, size)
    return _top_halves(vectors[:, :32]), _top_halves(constants)


def get_seeded_scramble64(seed: int, size: int) -> tuple[NDArray[np.uint64], NDArray[np.uint64]]:
    """The vectors and constants of restride's own scramble, which differs from cuRAND's.

    Each dimension gets a random unit lower-triangular bit matrix and a random digital shift
    (Matoušek 1998). Estimates made with different seeds are independent and unbiased.
    """
    label = b"restride sobol scramble" + integer(seed, "seed", 2**64 - 1).to_bytes(8, "little")
    size = _size(size)
    # A hash, so that the scramble has nothing in common with any generator given the same seed.
    words = np.frombuffer(hashlib.shake_128(label).digest(size * 65 * 8), "<u8").reshape(size, 65)
    columns = _BIT_VALUES | (words[:, :64] & (_BIT_VALUES - np.uint64(1)))
    plain = _joe_kuo(size)
    vectors = np.zeros_like(plain)
    for digit, value in enumerate(_BIT_VALUES):
        vectors ^= (plain & value != 0) * columns[:, digit, None]
    return vectors, words[:, 64].astype(np.uint64)


def _size(size: int) -> int:
    return integer(size, "the number of dimensions", _DIMENSIONS)


def _is_scrambled(set_: Any, bits: int) -> bool:
    plain = DirectionVectorSet[f"DIRECTION_VECTORS_{bits}_JOEKUO6"]
    if not isinstance(set_, int | np.integer) or set_ not in (plain, plain + 1):
        raise ValueError(
            f"get_direction_vectors{bits} takes DirectionVectorSet.{plain.name} or "
            f"SCRAMBLED_{plain.name}, not {set_!r}"
        )
    return bool(set_ != plain)


def _top_halves(words: NDArray[np.uint64]) -> NDArray[np.uint32]:
    return (words >> np.uint64(32)).astype(np.uint32, order="C")


def _joe_kuo(size: int) -> NDArray[np.uint64]:
    """Extend each dimension's initial numbers by the recurrence of its primitive polynomial."""
    table = resources.files("restride.random") / "joe_kuo" / "direction_numbers.npz"
    with table.open("rb") as file, np.load(file) as arrays:
        polynomials, initial = arrays["polynomials"][:size], arrays["initial_numbers"][:, :size]
    degrees = np.frexp(polynomials)[1] - 1
    numbers = np.ones((64, size), np.uint64)  # which is right for dimension 0, of degree 0
    for degree in map(int, np.unique(degrees[1:])):
        chosen = degrees == degree
        m = list(initial[:degree, chosen].astype(np.uint64))
        taps = [polynomials[chosen] >> (degree - lag) & 1 for lag in range(1, degree + 1)]
        while len(m) < 64:
            following = m[-degree].copy()
            for lag, tap in enumerate(taps, start=1):
                following ^= (m[-lag] * tap) << np.uint64(lag)
            m.append(following)
        numbers[:, chosen] = m
    return np.ascontiguousarray(numbers.T * _BIT_VALUES)


def _read_curand(name: str, dtype: Any, shape: tuple[int, ...], *selectors: int) -> NDArray[Any]:
    address = ctypes.c_void_p()
    status = libcurand()[f"curandGet{name}"](ctypes.byref(address), *map(int, selectors))
    if status != 0 or not address:
        raise RuntimeError(f"curandGet{name} failed with status {status}: reinstall nvidia-curand")
    table = np.empty(shape, dtype)
    ctypes.memmove(table.ctypes.data, address, table.nbytes)
    return table


@functools.cache
def libcurand() -> ctypes.CDLL:
    """The library. Its tables are in host memory, so reading them needs no GPU."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        return ctypes.CDLL(load_nvidia_dynamic_lib("curand").abs_path)
    except (ImportError, RuntimeError, OSError) as error:
        raise RuntimeError(
            "cuRAND's scrambled Sobol tables are read from libcurand, which was not found: run "
            "pip install nvidia-curand cuda-pathfinder (nvidia-curand-cu12 for CUDA 12), or use "
            "get_seeded_scramble32 or get_seeded_scramble64, whose numbers differ"
        ) from error
