"""Runs the kernels of reference.cu. Each call waits for all of the GPU, before and after."""

from pathlib import Path
from typing import Any

import numpy as np
from cuda.bindings import driver

import restride
from restride._bench.cases import Case
from restride._bench.errors import DeviceError
from restride._bench.reference import GAP_BYTE

SOURCE = Path(__file__).with_name("reference.cu")

_BLOCK_THREADS = 256
_MAX_BLOCKS = 8192
_TABLE_BYTES = 64 * 3 * 8
_NO_DIFFERENCE = 2**64 - 1


def call(function: Any, *arguments: object) -> list[Any]:
    status, *values = function(*arguments)
    if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError(f"{function.__name__} failed with {status.name}")
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{function.__name__} failed with {status.name}")
    return list(values)


class CudaReference:
    """Takes addresses on the GPU whose context is current."""

    def __init__(self) -> None:
        cubin = restride.jit.compile(SOURCE.read_text()).code
        (self._module,) = call(driver.cuModuleLoadData, cubin)
        self._table = int(call(driver.cuMemAlloc, _TABLE_BYTES)[0])

    def close(self) -> None:
        # Unchecked: they would hide an earlier failure.
        driver.cuMemFree(self._table)
        driver.cuModuleUnload(self._module)

    def fill_random(self, address: int, size: int, byte_mask: int) -> None:
        """Fill whole 8-byte words, so up to 7 bytes beyond `size`."""
        words = -(-size // 8)
        self._run("fill_random", words, address, words, byte_mask * 0x0101010101010101)

    def write_expected(self, case: Case, base: int, expected: int, poison: int) -> None:
        """Fill two base arrays of the destination: one all right, one right only in its gaps."""
        for address in (expected, poison):
            call(driver.cuMemsetD8, address, GAP_BYTE, case.dst_base_bytes)
        src, dst = case.src_placement(), case.dst_placement()
        axes = np.array(list(zip(case.dst_shape, src.strides, dst.strides, strict=True)), np.int64)
        call(driver.cuMemcpyHtoD, self._table, axes.ctypes.data, axes.nbytes)
        itemsize = case.dtype.itemsize
        items = case.dst_bytes // itemsize
        addresses = expected + dst.first, poison + dst.first, base + src.first, self._table
        self._run("gather", items, *addresses, len(axes), items, itemsize)

    def first_difference(self, result: int, expected: int, size: int) -> int | None:
        first = np.array([_NO_DIFFERENCE], np.uint64)
        call(driver.cuMemcpyHtoD, self._table, first.ctypes.data, first.nbytes)
        self._run("find_difference", size, self._table, result, expected, size)
        call(driver.cuMemcpyDtoH, first.ctypes.data, self._table, first.nbytes)
        return None if int(first[0]) == _NO_DIFFERENCE else int(first[0])

    def _run(self, name: str, threads: int, *arguments: int) -> None:
        (kernel,) = call(driver.cuModuleGetFunction, self._module, name.encode())
        values = np.array(arguments, np.uint64)
        pointers = np.array([values.ctypes.data + 8 * n for n in range(values.size)], np.uint64)
        grid = min(-(-threads // _BLOCK_THREADS), _MAX_BLOCKS), 1, 1
        configuration = *grid, _BLOCK_THREADS, 1, 1, 0, driver.CUstream(0)
        call(driver.cuCtxSynchronize)
        call(driver.cuLaunchKernel, kernel, *configuration, pointers.ctypes.data, 0)
        call(driver.cuCtxSynchronize)
