"""NumPy's answer to a case, and comparison with it."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

from restride._bench.workloads import as_bytes

_COMPARE_CHUNK_BYTES = 1 << 20


def expected_bytes(src: NDArray[Any], threads: int) -> NDArray[np.uint8]:
    """Return the bytes of `src` in C order, as NumPy copies them."""
    opaque = np.dtype((np.void, src.itemsize))  # Keeps the padding of records too.
    expected = np.empty(src.shape, opaque)
    # On one thread this would take longer than all the rest of a GPU run.
    pieces = [(expected, src.view(opaque))]
    while len(pieces) < threads and all(dst.size > 1 for dst, _ in pieces):
        pieces = [half for piece in pieces for half in zip(*map(_halves, piece), strict=True)]
    with ThreadPoolExecutor(threads) as pool:
        for copy in [pool.submit(np.copyto, *piece) for piece in pieces]:
            copy.result()
    return as_bytes(expected)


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
