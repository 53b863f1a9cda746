"""The cases of `restride bench --suite sweep`: each kind of layout at each size."""

import math

from restride._bench.cases import Case, make_case

SIZES = [1 << 10 << 2 * step for step in range(10)]
PEERS = {"cpu": "numpy", "cuda": "torch"}


def size_label(size: int) -> str:
    return f"{size >> 20}M" if size >= 1 << 20 else f"{size >> 10}K"


def sweep_cases() -> list[Case]:
    return [case for size in SIZES for case in _cases_of(size)]


def _cases_of(size: int) -> list[Case]:
    """Each destination holds about `size` bytes."""
    side = math.isqrt(size // 4)  # Of a float32 square.
    odd = math.isqrt(size) - 1  # Of a uint8 square.
    pixels = math.isqrt(size // 3)
    rows = math.isqrt(size // 64)
    square, inner = [side, side], ["1:-1", "3:-2"]
    kinds: dict[str, dict[str, object]] = {
        "dense": {"shape": square},
        "transpose": {"shape": square, "axes": [1, 0]},
        "transpose-odd-u8": {"dtype": "uint8", "shape": [odd, odd + 2], "axes": [1, 0]},
        "to-planes-u8": {"dtype": "uint8", "shape": [pixels, pixels, 3], "axes": [2, 0, 1]},
        "swap-rows": {"shape": [rows, rows, 16], "axes": [1, 0, 2]},
        "mirror": {"shape": square, "index": [":", "::-1"]},
        "broadcast": {"shape": [1, side], "broadcast": square},
        "crop": {"shape": [side + 2, side + 5], "index": inner},
        "every-other": {"shape": [side, 2 * side], "index": [":", "::2"]},
        "into-crop": {"shape": square, "dst_base": [side + 2, side + 5], "dst_index": inner},
        "into-every-other": {
            "shape": square,
            "dst_base": [side, 2 * side],
            "dst_index": [":", "::2"],
        },
    }
    return [
        make_case(f"{kind}-{size_label(size)}", **{"dtype": "float32", **fields})
        for kind, fields in kinds.items()
    ]
