"""Peak extra memory of a transposed upload and download, which must not grow with the array.

Usage: python benchmarks/transfer_memory.py [BYTES ...]    (default: 400 MB and 4 GB)
"""

import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

import restride as rs

BOUND = 256 << 20
COLUMNS = 10_000


def measure(size):
    from cuda.bindings import driver
    from cuda.core import Device

    def free_on_gpu():
        return driver.cuMemGetInfo()[1]

    def peak_on_host():
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) << 10

    Device(0).set_current()
    stream = Device(0).create_stream()
    host = np.ones((size // 4 // COLUMNS, COLUMNS), "float32").T
    on_gpu = rs.NDBuffer.empty(host.shape, "float32", 0, stream=stream)
    # Loads the compiler and the kernels, which are no part of a transfer's memory.
    rs.copy(on_gpu[:, :1000], host[:, :1000], stream=stream)
    rs.release_staging()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    host_before, free_before = peak_on_host(), free_on_gpu()

    least_free, finished = free_before, threading.Event()

    def watch():
        nonlocal least_free
        Device(0).set_current()
        while not finished.wait(0.001):
            least_free = min(least_free, free_on_gpu())

    watcher = threading.Thread(target=watch)
    watcher.start()
    rs.copy(on_gpu, host, stream=stream)
    rs.copy(host, on_gpu, stream=stream)
    finished.set()
    watcher.join()
    extra = peak_on_host() - host_before, free_before - least_free
    print(f"{size / 1e6:6.0f} MB array: host {extra[0] >> 20} MiB, GPU {extra[1] >> 20} MiB")
    return max(extra) <= BOUND


if __name__ == "__main__":
    sizes = sys.argv[1:] or ["400000000", "4000000000"]
    if len(sizes) == 1:
        sys.exit(0 if measure(int(sizes[0])) else "over the bound")
    # Each size gets a process of its own.
    sys.exit(max(subprocess.call([sys.executable, __file__, size]) for size in sizes))
