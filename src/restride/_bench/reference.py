"""NumPy's answer to a case, and comparison with it."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from restride._bench.cases import Case
from restride._bench.workloads import Workload

GAP_BYTE = 0xA5
_COMPARE_CHUNK_BYTES = 1 << 20


def expected_bytes(workload: Workload, threads: int) -> NDArray[np.uint8]:
    """Return the destination's base array as NumPy fills it, with `GAP_BYTE` in the gaps."""
    expected = np.full(workload.case.dst_base_bytes, GAP_BYTE, np.uint8)
    dst = _opaque_destination(workload.case, expected)
    copy_on_threads(dst, workload.src.view(dst.dtype), threads)
    return expected


def written_bits(case: Case) -> NDArray[np.uint8] | np.uint8:
    """Return a mask of the bits of the destination's base array that the copy writes."""
    if case.dst_base_bytes == case.dst_bytes:
        return np.uint8(0xFF)
    mask = np.zeros(case.dst_base_bytes, np.uint8)
    _opaque_destination(case, mask)[...] = np.void(b"\xff" * case.dtype.itemsize)
    return mask


def _opaque_destination(case: Case, base_bytes: NDArray[np.uint8]) -> NDArray[np.void]:
    opaque = np.dtype((np.void, case.dtype.itemsize))  # Keeps the padding of records too.
    return base_bytes.view(opaque).reshape(case.dst_base)[case.dst_index]


def copy_on_threads(dst: NDArray[Any], src: NDArray[Any], threads: int) -> None:
    # On one thread this would take longer than all the rest of a GPU run.
    pieces = [(dst, src)]
    while len(pieces) < threads and all(dst.size > 1 for dst, _ in pieces):
        pieces = [half for piece in pieces for half in zip(*map(_halves, piece), strict=True)]
    with ThreadPoolExecutor(threads) as pool:
        for copy in [pool.submit(np.copyto, *piece) for piece in pieces]:
            copy.result()


def first_difference(result: NDArray[np.uint8], expected: NDArray[np.uint8]) -> int | None:
    """Return the offset of the first byte that differs, or None if there is none."""
    if result.size != expected.size:
        return min(result.size, expected.size)
    for start in range(0, expected.size, _COMPARE_CHUNK_BYTES):
        chunk = slice(start, start + _COMPARE_CHUNK_BYTES)
        differs = result[chunk] != expected[chunk]
        if differs.any():
            return start + int(differs.argmax())
    return None


def _halves(array: NDArray[Any]) -> list[NDArray[Any]]:
    return np.array_split(array.squeeze(), 2)
