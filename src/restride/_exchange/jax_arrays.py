"""What restride needs of JAX."""

import sys
from typing import Any


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("jax"), "Array", ()))


def is_deleted(value: Any) -> bool:
    if not is_array(value) or isinstance(value, sys.modules["jax"].core.Tracer):
        return False
    return bool(value.is_deleted())


def from_buffer(buffer: object) -> Any:
    """JAX's own arrays cannot be written, so it is given a finished buffer."""
    return sys.modules["jax"].numpy.from_dlpack(buffer)
