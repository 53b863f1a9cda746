"""What restride needs of JAX."""

import sys
from typing import Any


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def from_buffer(buffer: object) -> Any:
    """JAX's own arrays cannot be written, so it is given a finished buffer."""
    return sys.modules["jax"].numpy.from_dlpack(buffer)
