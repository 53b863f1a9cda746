"""The share of one core that a small copy once a millisecond takes, after the pool has started."""

import sys
import time

import numpy as np

import restride as rs

BOUND = 0.25


def core_share(work):
    cpu, wall = time.process_time(), time.perf_counter()
    for _ in range(1000):
        work()
        time.sleep(0.001)
    return (time.process_time() - cpu) / (time.perf_counter() - wall)


def main():
    rs.contiguous(np.ones((4096, 4096), "f4").T)
    src = np.ones((4, 96, 96), "f4").transpose(0, 2, 1)
    dst = np.empty(src.shape, "f4")
    copying, sleeping = core_share(lambda: rs.copy(dst, src)), core_share(lambda: None)
    print(f"{copying:.1%} of a core with the copy, {sleeping:.1%} without")
    return int(copying - sleeping > BOUND)


if __name__ == "__main__":
    sys.exit(main())
