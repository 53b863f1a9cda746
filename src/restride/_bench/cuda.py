"""Buffers, clock and plain copy on the GPU. Needs only cuda.core and cuda.bindings."""

from collections.abc import Callable
from typing import Any

import numpy as np
from cuda.bindings import driver
from cuda.core import Device
from numpy.typing import NDArray

import restride
from restride._bench.errors import DeviceError
from restride._bench.reference import written_bits
from restride._bench.timing import Timer, Trial
from restride._bench.workloads import Workload, as_bytes


def _call(function: Any, *arguments: object) -> list[Any]:
    status, *values = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        raise DeviceError(f"{function.__name__} failed with {status.name}")
    return list(values)


class DeviceBytes:
    """Device memory that CuPy and torch can view as a row of bytes."""

    def __init__(self, size: int, device: "CudaDevice", offset: int = 0) -> None:
        shape = (offset + size,)
        self._owner = restride.NDBuffer.empty(shape, "uint8", device.id, stream=device.stream)
        self.pointer: int = self._owner.data_ptr + offset
        self.size = size

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        # Names no stream: the device is idle whenever a buffer changes hands.
        return {
            "version": 2,
            "shape": (self.size,),
            "typestr": "|u1",
            "data": (self.pointer, False),
            "strides": None,
        }


class CudaDevice:
    """What lasts from one case to the next."""

    def __init__(self, threads: int) -> None:
        self._device = Device()
        self._device.set_current()
        self.id: int = self._device.device_id
        self.name: str = self._device.name
        self.threads = threads
        self.stream = self._device.create_stream()
        self._events = [_call(driver.cuEventCreate, 0)[0] for _ in ("start", "end")]
        self._scratch = np.empty(0, np.uint8)

    def stage(self, workload: Workload, expected: NDArray[np.uint8]) -> "CudaStage":
        return CudaStage(self, workload, expected)

    def close(self) -> None:
        for event in self._events:
            driver.cuEventDestroy(event)  # Unchecked: it would hide an earlier failure.

    def free_bytes(self) -> int:
        free, _total = _call(driver.cuMemGetInfo)
        return int(free)

    def synchronize(self) -> None:
        """Wait for every stream, since peers work on their own."""
        self._device.set_current()  # A peer may have visited other GPUs while it loaded.
        _call(driver.cuCtxSynchronize)

    def host_scratch(self, size: int) -> NDArray[np.uint8]:
        """Lend host memory until the next call. Fresh pages would cost more than the transfer."""
        if self._scratch.size < size:
            self._scratch = np.empty(size, np.uint8)
        return self._scratch[:size]

    def upload(self, dst: DeviceBytes, src: NDArray[np.uint8]) -> None:
        self.synchronize()
        _call(driver.cuMemcpyHtoD, dst.pointer, src.ctypes.data, src.size)
        self.synchronize()

    def download(self, src: DeviceBytes) -> NDArray[np.uint8]:
        dst = self.host_scratch(src.size)
        self.synchronize()
        _call(driver.cuMemcpyDtoH, dst.ctypes.data, src.pointer, src.size)
        return dst

    def event_timer(self, launch: Callable[[], object], stream_handle: int) -> Timer:
        start, end = self._events
        stream = driver.CUstream(stream_handle)

        def timer(calls: int) -> float:
            self.synchronize()
            launch()  # Untimed: keeps the GPU busy while the first timed launch is queued.
            _call(driver.cuEventRecord, start, stream)
            for _ in range(calls):
                launch()
            _call(driver.cuEventRecord, end, stream)
            self.synchronize()
            (milliseconds,) = _call(driver.cuEventElapsedTime, start, end)
            return float(milliseconds) / 1000

        return timer


class CudaStage:
    """One case's buffers, shared by every library that can write to foreign memory."""

    def __init__(self, device: CudaDevice, workload: Workload, expected: NDArray[np.uint8]) -> None:
        self.device = device
        self.workload = workload
        self.expected = expected
        self.base = DeviceBytes(workload.case.base_bytes, device, workload.case.offset)
        self.dst = DeviceBytes(expected.size, device, workload.case.dst_offset)
        # Serves both as poison and as the source of the plain copy.
        self._inverse = DeviceBytes(expected.size, device)
        self._stream = device.stream.handle
        device.upload(self.base, as_bytes(workload.base))
        device.upload(self._inverse, expected ^ written_bits(workload.case))
        self._poison()

    def plain_copies(self) -> dict[str, Timer]:
        return {"device_to_device": self.device.event_timer(self._plain_copy, int(self._stream))}

    def trial(self, launch: Callable[[], object], stream_handle: int | None = None) -> Trial:
        """Wrap a call that writes to `dst` on the given stream, by default `device.stream`."""
        handle = int(self._stream) if stream_handle is None else stream_handle
        timer = self.device.event_timer(launch, handle)
        return Trial(timer, self._poison, lambda: self.device.download(self.dst))

    def ndbuffers(self, library: Any) -> tuple[Any, Any]:
        """Return the destination and source as `library.NDBuffer`s."""
        case, src = self.workload.case, self.workload.src
        itemsize = case.dtype.itemsize
        src_strides = tuple(stride // itemsize for stride in src.strides)
        src_layout = library.StridedLayout(src.shape, src_strides, itemsize)
        src_pointer = self.base.pointer + src.ctypes.data - self.workload.base.ctypes.data
        dst_base = np.empty(case.dst_base, case.dtype)
        dst = dst_base[case.dst_index]
        dst_strides = tuple(stride // itemsize for stride in dst.strides)
        dst_layout = library.StridedLayout(dst.shape, dst_strides, itemsize)
        dst_pointer = self.dst.pointer + dst.ctypes.data - dst_base.ctypes.data
        wrap = library.NDBuffer.from_data
        return (
            wrap(dst_layout, self.dst, dst_pointer, case.dtype, self.device.id),
            wrap(src_layout, self.base, src_pointer, case.dtype, self.device.id),
        )

    def _plain_copy(self) -> None:
        case = self.workload.case
        dst, src = self.dst.pointer - case.dst_offset, self._inverse.pointer
        _call(driver.cuMemcpyDtoDAsync, dst, src, case.dst_bytes, self._stream)

    def _poison(self) -> None:
        self.device.synchronize()
        dst, src = self.dst, self._inverse
        _call(driver.cuMemcpyDtoDAsync, dst.pointer, src.pointer, dst.size, self._stream)
        self.device.synchronize()
