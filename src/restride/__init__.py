"""Copy N-dimensional arrays between any two layouts at memory speed, on CPU and GPU."""

from restride._buffer import NDBuffer
from restride._contiguous import contiguous
from restride._copy import copy, explain
from restride._import import asbuffer, from_dlpack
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
    "get_num_threads",
    "release_staging",
    "set_num_threads",
]
__version__ = "0.1.0"
