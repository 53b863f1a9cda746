"""Finds numba-cuda, and says what is missing when it cannot be used."""

import functools
import importlib
import importlib.util
from typing import Any

import numpy as np

_INSTALL_HINT = (
    "install restride with the extra numba-cu13, or numba-cu12 if nvidia-smi shows CUDA 12"
)


@functools.cache
def compiler() -> Any:
    """`numba.cuda`, good for compiling. This needs no GPU."""
    # Without this package, `numba.cuda` is Numba's own retired target.
    if importlib.util.find_spec("numba_cuda") is None:
        raise RuntimeError(f"random numbers on a GPU need numba-cuda: {_INSTALL_HINT}")
    try:
        cuda = importlib.import_module("numba.cuda")
        importlib.import_module("numba.cuda.np.arrayobj")  # the part that NumPy 2.5 breaks
    except (ImportError, AttributeError) as error:
        raise RuntimeError(
            f"numba-cuda does not load beside NumPy {np.__version__} ({error}): {_INSTALL_HINT}"
        ) from error
    return cuda


def numba_cuda() -> Any:
    """`numba.cuda`, with a GPU to run on."""
    from restride._cuda import driver

    try:
        driver.require()
    except RuntimeError as error:
        raise RuntimeError(f'{error}; for states on the CPU, pass device="cpu"') from error
    return compiler()
