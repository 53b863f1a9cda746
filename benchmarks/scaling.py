"""Time and scratch memory of host copies at one size and at ten times that size. Linux only.

Each figure comes from a new process. Scratch is the growth of its peak resident memory during the
first copy, and includes the thread pool and the plan.
"""

import argparse
import math
import multiprocessing
import re
import time
from pathlib import Path

import numpy as np

import restride as rs


def transpose(size):
    side = math.isqrt(size // 4)
    return np.ones((side, side), "f4"), np.ones((side, side), "f4").T


def to_planes(size):
    side = math.isqrt(size // 3)
    return np.ones((3, side, side), "u1"), np.ones((side, side, 3), "u1").transpose(2, 0, 1)


def every_other(size):
    return np.ones(size // 2, "i2"), np.ones(size, "i2")[::2]


def overlapping(size):
    matrix = transpose(size)[0]
    return matrix, matrix.T


def status_bytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10


def measure(case, size):
    rs.explain(*case(1 << 20))  # loads the planner
    dst, src = case(size)
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = status_bytes("VmRSS")
    rs.copy(dst, src)
    scratch = status_bytes("VmHWM") - before
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        rs.copy(dst, src)
        seconds.append(time.perf_counter() - start)
    return min(seconds), scratch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=200, help="the smaller size")
    small = parser.parse_args().megabytes * 10**6
    print(f"{'case':<14}{'ms':>8}{'ms at 10x':>11}{'ratio':>7}{'scratch MB':>12}{'at 10x':>9}")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for case in (transpose, to_planes, every_other, overlapping):
            (seconds, scratch), (seconds_10x, scratch_10x) = (
                pool.apply(measure, (case, size)) for size in (small, 10 * small)
            )
            print(
                f"{case.__name__:<14}{seconds * 1e3:>8.1f}{seconds_10x * 1e3:>11.1f}"
                f"{seconds_10x / seconds:>7.1f}{scratch / 1e6:>12.1f}{scratch_10x / 1e6:>9.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
