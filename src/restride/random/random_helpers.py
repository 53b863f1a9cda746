"""The Sobol tables, where programs written for `nvmath.device.random` look for them."""

from restride.random._tables import (
    DirectionVectorSet,
    get_direction_vectors32,
    get_direction_vectors64,
    get_scramble_constants32,
    get_scramble_constants64,
)

__all__ = [
    "DirectionVectorSet",
    "get_direction_vectors32",
    "get_direction_vectors64",
    "get_scramble_constants32",
    "get_scramble_constants64",
]
