"""The key under which a compiled fill is cached."""

import functools
import hashlib
from importlib import resources

import llvmlite
import numba


def code_key(*details: object) -> str:
    """It changes with any source file here. Numba's own cache would watch only the kernel's."""
    return repr((details, numba.__version__, llvmlite.__version__, _source_digest()))


def require_jit() -> None:
    if numba.config.DISABLE_JIT:
        raise RuntimeError("restride.random cannot compile with NUMBA_DISABLE_JIT set: unset it")


@functools.cache
def _source_digest() -> str:
    files = resources.files("restride.random").iterdir()
    sources = sorted((file.name, file.read_bytes()) for file in files if file.is_file())
    return hashlib.sha256(repr(sources).encode()).hexdigest()
