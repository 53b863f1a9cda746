"""Checks of the arguments that are given from Python."""

import operator
from typing import Any


def integer(value: Any, name: str, highest: int) -> int:
    """`value` as an int from 0 to `highest`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None
    if not 0 <= number <= highest:
        shown = number if number.bit_length() <= 256 else f"a {number.bit_length()}-bit number"
        raise ValueError(f"{name} must be from 0 to {highest}, not {shown}")
    return number


def pickled_fields(saved: tuple[Any, ...], current_format: int, owner: object) -> list[Any]:
    """What follows the format version in a pickled state."""
    version, *fields = saved
    if version != current_format:
        raise ValueError(
            f"this {type(owner).__name__} was pickled in format {version!r}, but this version of "
            f"restride reads format {current_format}: upgrade restride"
        )
    return fields
