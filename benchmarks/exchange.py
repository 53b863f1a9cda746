"""The cost of viewing an array, against cuda.core's StridedMemoryView. It needs no GPU.

python benchmarks/exchange.py
"""

import sys
import timeit
from functools import partial

import numpy as np
import torch
from cuda.core.utils import StridedMemoryView

import restride as rs


def main() -> int:
    arrays = {"NumPy": np.zeros((23, 4), "float32"), "torch": torch.zeros(23, 4)}
    if torch.cuda.is_available():
        arrays["torch, CUDA"] = torch.zeros(23, 4, device="cuda")
    print(f"{'':12} {'asbuffer':>10} {'cuda.core':>10} {'ratio':>6}")
    ratios = []
    for name, array in arrays.items():
        calls = partial(rs.asbuffer, array), partial(StridedMemoryView.from_dlpack, array, -1)
        # Taking turns gives both the same share of any noise.
        rounds = [[timeit.timeit(call, number=1000) for call in calls] for _ in range(50)]
        ours, theirs = np.min(rounds, axis=0) * 1000
        ratios.append(ours / theirs)
        print(f"{name:12} {ours:7.2f} µs {theirs:7.2f} µs {ratios[-1]:6.2f}")
    return int(max(ratios) > 1)


if __name__ == "__main__":
    sys.exit(main())
