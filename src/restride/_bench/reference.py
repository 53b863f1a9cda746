"""NumPy's answer to a case, and comparison with it, spread over threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from restride._bench.cases import Case

Bytes: TypeAlias = NDArray[np.uint8]
_Result = TypeVar("_Result")

GAP_BYTE = 0xA5
_BLOCK_BYTES = 1 << 19
_CHUNK_BYTES = 1 << 21
_SHORT_AXIS = 4
_FAR_BYTES = 4096


class Reference:
    """Uses NumPy alone, so that nothing here can share a fault with restride."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._pool = ThreadPoolExecutor(threads)

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)

    def write_expected(self, case: Case, base: NDArray[Any], expected: Bytes) -> None:
        """Fill the destination's base array, with `GAP_BYTE` in the gaps."""
        if case.dst_base_bytes > case.dst_bytes:
            self._on_chunks(expected.size, lambda chunk: expected[chunk].fill(GAP_BYTE))
        dst = _opaque_destination(case, expected)
        self.copy(dst, case.view(base).view(dst.dtype))

    def write_mask(self, case: Case, mask: Bytes) -> None:
        """Set the bits of the destination's base array that the copy writes, and no others."""
        self._on_chunks(mask.size, lambda chunk: mask[chunk].fill(0))
        dst = _opaque_destination(case, mask)
        self.copy(dst, np.broadcast_to(np.void(b"\xff" * dst.itemsize), dst.shape))

    def combine(self, operation: np.ufunc, out: Bytes, a: Bytes, b: Bytes | int) -> None:
        """`a` may be longer than `out`."""

        def work(chunk: slice) -> None:
            operation(a[: out.size][chunk], b if isinstance(b, int) else b[chunk], out=out[chunk])

        self._on_chunks(out.size, work)

    def copy(self, dst: NDArray[Any], src: NDArray[Any]) -> None:
        """`numpy.copyto` in blocks that fit the cache, which is many times faster."""
        blocks = list(_blocks(dst, src))
        self._share(len(blocks), lambda number: _copy_block(*blocks[number]))

    def first_difference(self, result: Bytes, expected: Bytes) -> int | None:
        """Return the offset of the first byte that differs, or None if there is none."""

        def compare(chunk: slice) -> int | None:
            differs = result[chunk] != expected[chunk]
            return chunk.start + int(differs.argmax()) if differs.any() else None

        offsets = self._on_chunks(expected.size, compare)
        return min((offset for offset in offsets if offset is not None), default=None)

    def _on_chunks(self, size: int, work: Callable[[slice], _Result]) -> list[_Result]:
        chunks = [slice(start, start + _CHUNK_BYTES) for start in range(0, size, _CHUNK_BYTES)]
        return self._share(len(chunks), lambda number: work(chunks[number]))

    def _share(self, count: int, work: Callable[[int], _Result]) -> list[_Result]:
        threads = min(count, self._threads)

        def do_part(part: int) -> list[_Result]:
            return [work(n) for n in range(part * count // threads, (part + 1) * count // threads)]

        parts = (map if threads < 2 else self._pool.map)(do_part, range(threads))
        return [result for part in parts for result in part]


def _opaque_destination(case: Case, base_bytes: Bytes) -> NDArray[np.void]:
    opaque = np.dtype((np.void, case.dtype.itemsize))  # Keeps the padding of records too.
    return base_bytes.view(opaque).reshape(case.dst_base)[case.dst_index]


def _blocks(dst: NDArray[Any], src: NDArray[Any]) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    if dst.nbytes <= _BLOCK_BYTES or dst.size == 1:
        yield dst, src
        return

    def shorter_span(axis: int) -> int:
        stride = min(abs(dst.strides[axis]), abs(src.strides[axis] or dst.strides[axis]))
        return int(stride * (dst.shape[axis] - 1))

    axis = max(range(dst.ndim), key=shorter_span)
    middle = dst.shape[axis] // 2
    for half in (slice(middle), slice(middle, None)):
        index = (*[slice(None)] * axis, half)
        yield from _blocks(dst[index], src[index])


def _copy_block(dst: NDArray[Any], src: NDArray[Any]) -> None:
    if dst.ndim > 1 and abs(src.strides[-1]) >= _FAR_BYTES:
        src = src.copy("K")  # Rows that lie far apart would evict one another.
    if dst.ndim > 1 and dst.shape[-1] <= _SHORT_AXIS:  # NumPy would make it the inner loop.
        for position in range(dst.shape[-1]):
            np.copyto(dst[..., position], src[..., position])
    else:
        np.copyto(dst, src)
