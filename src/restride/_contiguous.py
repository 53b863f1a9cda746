"""`contiguous`: a dense array of the caller's own kind."""

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeVar

import numpy as np

from restride import _cupy
from restride._buffer import NDBuffer
from restride._copy import check_array, copy
from restride._layout import StridedLayout

Array = TypeVar("Array")


def contiguous(
    x: Array, order: Literal["C", "F", "K"] | Sequence[int] = "C", *, stream: object = None
) -> Array:
    """Return `x` with no gaps and in `order`: itself if it already is, else a new array.

    `x` is a NumPy array, a CuPy array or an NDBuffer, and the result is of the same kind. `order`
    is "C", "F", "K" (the order that the strides have now), or the axes from slowest to fastest.
    `stream` is as for `copy`.
    """
    check_array(x, "x")
    array: Any = x
    if isinstance(array, NDBuffer):
        if array.layout.is_dense(order):
            return x
        # Host memory is not ordered by any stream.
        stream = None if array.device == "cpu" else stream
        result: Any = NDBuffer.empty_like(array, stream=stream, stride_order=order)
    elif isinstance(order, str) and order in ("C", "F"):
        if array.flags.c_contiguous if order == "C" else array.flags.f_contiguous:
            return x
        result = _empty_like(array, order, stream)
    else:
        axes = _axes_by_falling_stride(array, order)
        permuted = array.transpose(axes)
        if permuted.flags.c_contiguous:
            return x
        result = _empty_like(permuted, "C", stream).transpose(np.argsort(axes).tolist())
    copy(result, array, stream=stream)
    dense: Array = result
    return dense


def _empty_like(array: Any, order: Any, stream: object) -> Any:
    if isinstance(array, np.ndarray):
        return np.empty_like(array, order=order)
    return _cupy.empty_like(array, order, stream)


def _axes_by_falling_stride(array: Any, order: Any) -> list[int]:
    layout = StridedLayout(array.shape, array.strides, 1)
    if isinstance(order, str) and order == "K":
        return list(layout.stride_order)
    layout.is_dense(order)  # raises for anything but a permutation
    return [operator.index(axis) % layout.ndim for axis in order]
