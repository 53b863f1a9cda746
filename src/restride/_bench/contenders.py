"""How restride and each peer copy a case: each library's usual call into an existing array.

Making a contender imports its library, and raises if that cannot serve the device.
"""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import numpy as np

import restride
from restride._bench.host import HostDevice, HostStage
from restride._bench.reference import written_bits
from restride._bench.timing import Trial, wall_timer
from restride._bench.workloads import as_bytes

if TYPE_CHECKING:
    from restride._bench.cuda import CudaDevice, CudaStage

Device: TypeAlias = "HostDevice | CudaDevice"
Stage: TypeAlias = "HostStage | CudaStage"


class Contender(Protocol):
    version: str

    def prepare(self, stage: Any, /) -> AbstractContextManager[Trial]:
        """Set up one case, on a stage of the device this contender was made for."""


class Restride:
    def __init__(self) -> None:
        self.version = restride.__version__

    @contextmanager
    def prepare(self, stage: Stage) -> Iterator[Trial]:
        if isinstance(stage, HostStage):
            dst, src = stage.dst, stage.workload.src
            yield stage.trial(lambda: restride.copy(dst, src))
        else:
            dst, src = stage.ndbuffers(restride)
            stream = stage.device.stream
            yield stage.trial(lambda: restride.copy(dst, src, stream=stream))


class NumPy:
    def __init__(self, device: Device) -> None:
        self.version = np.__version__

    @contextmanager
    def prepare(self, stage: HostStage) -> Iterator[Trial]:
        dst, src = stage.dst, stage.workload.src
        yield stage.trial(lambda: np.copyto(dst, src))


class CuPy:
    def __init__(self, device: Device) -> None:
        self._cupy = import_module("cupy")
        self.version = str(self._cupy.__version__)

    @contextmanager
    def prepare(self, stage: CudaStage) -> Iterator[Trial]:
        cupy, case = self._cupy, stage.workload.case
        dst = cupy.asarray(stage.dst).view(case.dtype).reshape(case.dst_base)[case.dst_index]
        src = case.view(cupy.asarray(stage.base).view(case.dtype).reshape(case.shape), cupy)
        yield stage.trial(lambda: cupy.copyto(dst, src), cupy.cuda.get_current_stream().ptr)


class Nvmath:
    def __init__(self, device: Device) -> None:
        self.version = str(import_module("nvmath").__version__)
        self._ndbuffer = import_module("nvmath.internal.ndbuffer")

    @contextmanager
    def prepare(self, stage: Stage) -> Iterator[Trial]:
        if isinstance(stage, HostStage):
            dst, src = map(self._ndbuffer.NDBuffer.from_numpy, (stage.dst, stage.workload.src))
            yield stage.trial(lambda: dst.copy_(src))
        else:
            dst, src = stage.ndbuffers(self._ndbuffer)
            holder = nvmath_stream(stage.device)
            yield stage.trial(lambda: dst.copy_(src, stream=holder))


def nvmath_stream(device: CudaDevice) -> Any:
    """nvmath takes a stream only inside its own wrapper."""
    return import_module("nvmath.internal.package_ifc").StreamHolder(
        ctx=nullcontext(),
        device_id=device.id,
        external=device.stream,
        obj=device.stream,
        package="cuda",
        ptr=int(device.stream.handle),
    )


class Torch:
    def __init__(self, device: Device) -> None:
        self._torch = import_module("torch")
        self.version = str(self._torch.__version__)
        if not isinstance(device, HostDevice) and not self._torch.cuda.is_available():
            raise RuntimeError(f"torch {self.version} finds no CUDA device")

    @contextmanager
    def prepare(self, stage: Stage) -> Iterator[Trial]:
        torch = self._torch
        if isinstance(stage, HostStage):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", message=".*not writable")  # It is only read.
                base = torch.from_numpy(as_bytes(stage.workload.base))
            copy = self._copy(stage, torch.from_numpy(stage.dst_bytes), base)
            threads_before = torch.get_num_threads()
            torch.set_num_threads(stage.device.threads)
            try:
                yield stage.trial(copy)
            finally:
                torch.set_num_threads(threads_before)
        else:
            gpu = torch.device("cuda", stage.device.id)
            dst, base = (torch.as_tensor(memory, device=gpu) for memory in (stage.dst, stage.base))
            stream = torch.cuda.current_stream(gpu)
            yield stage.trial(self._copy(stage, dst, base), stream.cuda_stream)

    def _copy(self, stage: Stage, dst_bytes: Any, base_bytes: Any) -> Callable[[], object]:
        case = stage.workload.case
        dtype = getattr(self._torch, case.dtype.name, None)
        if not isinstance(dtype, self._torch.dtype):
            raise TypeError(f"torch has no dtype {case.dtype}")
        slices, flipped_axes, dst_slices = case.without_negative_steps()
        dst = dst_bytes.view(dtype).view(case.dst_base)[dst_slices]
        sliced = base_bytes.view(dtype).view(case.shape)[slices]

        def arrange(tensor: Any) -> Any:
            return tensor.expand(case.broadcast).permute(case.axes)

        if flipped_axes:  # torch has no negative strides, so flipping is a copy and is timed.
            return lambda: dst.copy_(arrange(sliced.flip(flipped_axes)))
        src = arrange(sliced)
        return lambda: dst.copy_(src)


class Jax:
    def __init__(self, device: Device) -> None:
        # Both are read once, when JAX starts its backends.
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        os.environ["PJRT_NPROC"] = str(device.threads)
        self._jax = jax = import_module("jax")
        self.version = str(jax.__version__)
        on_host = isinstance(device, HostDevice)
        self._device = jax.devices("cpu" if on_host else "cuda")[getattr(device, "id", 0)]
        self._enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64

    @contextmanager
    def prepare(self, stage: Stage) -> Iterator[Trial]:
        jax, case = self._jax, stage.workload.case
        slices, flipped_axes, dst_slices = case.without_negative_steps()
        starts, stops, steps = zip(*((s.start, s.stop, s.step) for s in slices), strict=True)

        def rearrange(donated: Any, base: Any) -> Any:
            # lax.slice and lax.rev, because indexing with a step may become a gather.
            sliced = jax.lax.rev(jax.lax.slice(base, starts, stops, steps), flipped_axes)
            view = jax.numpy.broadcast_to(sliced, case.broadcast).transpose(case.axes)
            if view.shape != case.dst_base:
                return donated.at[dst_slices].set(view)
            return view.copy()  # Or a plain copy could hand back its input.

        # JAX cannot write to foreign memory. Donating the last result makes it reuse that one.
        compiled = jax.jit(rearrange, donate_argnums=0, keep_unused=True)
        dst: Any = None

        def poison() -> None:
            nonlocal dst
            dst = None
            inverse = (stage.expected ^ written_bits(case)).view(case.dtype).reshape(case.dst_base)
            # On the CPU device_put may borrow NumPy's memory, which cannot be donated.
            dst = jax.device_put(inverse, self._device).copy().block_until_ready()

        def copy() -> None:
            nonlocal dst
            dst = compiled(dst, base)

        with self._enable_x64(True):
            base = jax.device_put(stage.workload.base, self._device).block_until_ready()
            poison()
            # Events cannot reach JAX's stream: queue the calls and wait once.
            timer = wall_timer(copy, wait=lambda: dst.block_until_ready())
            yield Trial(timer, poison, lambda: as_bytes(np.asarray(dst)))


# By device, under the name that each is imported by.
PEERS: dict[str, dict[str, Callable[[Device], Contender]]] = {
    "cpu": {"numpy": NumPy, "torch": Torch, "jax": Jax, "nvmath": Nvmath},
    "cuda": {"cupy": CuPy, "torch": Torch, "jax": Jax, "nvmath": Nvmath},
}
