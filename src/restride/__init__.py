"""Copy N-dimensional arrays between any two layouts at memory speed, on CPU and GPU."""

from typing import TYPE_CHECKING

from restride import _threadpoolctl
from restride._buffer import NDBuffer
from restride._contiguous import contiguous
from restride._copy import copy, explain
from restride._import import asbuffer, from_dlpack
from restride._include import get_include
from restride._layout import SlicedLayout, StridedLayout
from restride._settings import get_num_threads, release_staging, set_num_threads

__all__ = [
    "NDBuffer",
    "SlicedLayout",
    "StridedLayout",
    "asbuffer",
    "contiguous",
    "copy",
    "explain",
    "from_dlpack",
    "get_include",
    "get_num_threads",
    "release_staging",
    "set_num_threads",
]
__version__ = "0.1.0"

_threadpoolctl.register_on_import()

if TYPE_CHECKING:
    from restride import jit as jit
    from restride import random as random
else:

    def __getattr__(name):
        # Loaded on first use, which keeps importing restride cheap.
        if name in {"jit", "random"}:
            import importlib

            return importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
