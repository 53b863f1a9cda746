"""Copy N-dimensional arrays between any two layouts at memory speed, on CPU and GPU."""

from restride._layout import SlicedLayout, StridedLayout

__all__ = ["SlicedLayout", "StridedLayout"]
__version__ = "0.1.0"
