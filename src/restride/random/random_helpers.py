"""Tables for Sobol states. Each function returns new NumPy arrays, with a row for a dimension."""

from restride.random._tables import (
    DirectionVectorSet,
    get_direction_vectors32,
    get_direction_vectors64,
    get_scramble_constants32,
    get_scramble_constants64,
    get_seeded_scramble32,
    get_seeded_scramble64,
)

__all__ = [
    "DirectionVectorSet",
    "get_direction_vectors32",
    "get_direction_vectors64",
    "get_scramble_constants32",
    "get_scramble_constants64",
    "get_seeded_scramble32",
    "get_seeded_scramble64",
]
