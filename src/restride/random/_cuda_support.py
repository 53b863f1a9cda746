"""Finds numba-cuda, and says what is missing when it cannot be used."""

import functools
from typing import Any

from restride._jit.numba_link import import_numba_cuda


@functools.cache
def compiler() -> Any:
    """`numba.cuda`, good for compiling. This needs no GPU."""
    return import_numba_cuda("drawing random numbers on a GPU")


def numba_cuda() -> Any:
    """`numba.cuda`, with a GPU to run on."""
    from restride._cuda import driver

    try:
        driver.require()
    except RuntimeError as error:
        raise RuntimeError(f'{error}; for states on the CPU, pass device="cpu"') from error
    return compiler()
