"""Arrays of generator states, and how Numba comes to see them as arrays of records."""

import functools
import re
import sys
from typing import Any, ClassVar, Self

import numpy as np
from numba import extending, types
from numba.core import boxing, cgutils
from numba.core.errors import TypingError
from numba.core.typing.typeof import Purpose
from numpy.typing import NDArray

from restride.random import _engines
from restride.random._checks import integer, pickled_fields
from restride.random._cuda_support import numba_cuda
from restride.random._engines import Engine

_PICKLE_FORMAT = 1


class States:
    """An array of generator states. A kernel gives each to `init` before drawing from it."""

    dtype: ClassVar[np.dtype[np.void]]
    """The record type of one state. Its fields are private."""

    _engine: ClassVar[Engine]

    def __init_subclass__(cls, engine: Engine | None = None) -> None:
        if engine is not None:
            cls._engine, cls.dtype = engine, engine.dtype

    def __init__(self, n: int, device: str = "cuda") -> None:
        count = integer(n, "the number of states", sys.maxsize // self.dtype.itemsize)
        self._place(np.zeros(count, self.dtype), device)

    @property
    def device(self) -> str:
        """Where the states are: "cpu" or "cuda"."""
        return "cpu" if self._gpu is None else "cuda"

    def to(self, device: str) -> Self:
        """A copy on `device`. It waits for all work on the GPU that it is read from."""
        moved = object.__new__(type(self))
        moved._place(self._snapshot(), device)
        return moved

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._count}, device={self._full_device()!r})"

    def __copy__(self) -> Self:
        return self.to(self._full_device())

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __getstate__(self) -> tuple[int, bytes]:
        return _PICKLE_FORMAT, self._snapshot().astype(self.dtype.newbyteorder("<")).tobytes()

    def __setstate__(self, saved: tuple[int, bytes]) -> None:
        # Always on the CPU, so that the pickle loads on any machine.
        (data,) = pickled_fields(saved, _PICKLE_FORMAT, self, bytes)
        if len(data) % self.dtype.itemsize:
            raise ValueError(
                f"malformed pickle of a {type(self).__name__}: {len(data)} bytes are no whole "
                f"number of {self.dtype.itemsize}-byte states"
            )
        self._place(np.frombuffer(data, self.dtype.newbyteorder("<")).astype(self.dtype), "cpu")

    def _place(self, records: NDArray[np.void], device: str) -> None:
        if not isinstance(device, str) or not re.fullmatch("cpu|cuda(:[0-9]{1,4})?", device):
            raise ValueError(f'device must be "cpu", "cuda" or such as "cuda:1", not {device!r}')
        self._count = len(records)
        self._gpu: int | None = None
        self._records: Any = records
        if device == "cpu":
            return
        cuda = _cuda_that_knows_states()
        self._gpu = int(device.partition(":")[2] or cuda.get_current_device().id)
        if self._gpu >= len(cuda.gpus):
            raise ValueError(
                f"there is no GPU {self._gpu}: the devices are 0 to {len(cuda.gpus) - 1}"
            )
        # An empty array still needs an address that the driver knows.
        data = records.view(np.uint8) if self._count else np.zeros(1, np.uint8)
        with cuda.gpus[self._gpu]:
            self._records = cuda.to_device(data)
            cuda.synchronize()

    def _snapshot(self) -> NDArray[np.void]:
        if self._gpu is None:
            return np.array(self._records)
        cuda = numba_cuda()
        with cuda.gpus[self._gpu]:
            cuda.synchronize()  # A kernel on any stream may still be drawing.
            data = self._records.copy_to_host()
        return np.frombuffer(data, self.dtype, self._count)

    def _full_device(self) -> str:
        return "cpu" if self._gpu is None else f"cuda:{self._gpu}"

    @property
    def _host_records(self) -> Any:
        if self._gpu is not None:
            raise TypeError(f'{self!r} cannot go to CPU code: pass states.to("cpu")')
        return self._records

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self._gpu is None:
            # numba-cuda would swallow an AttributeError, and then fail without saying why.
            raise TypeError(f'{self!r} cannot go to a GPU kernel: pass states.to("cuda")')
        return {
            "version": 3,
            "shape": (self._count,),
            "typestr": self.dtype.str,
            "data": self._records.__cuda_array_interface__["data"],
            "strides": None,
        }


class StatesPhilox4_32_10(States, engine=_engines.PHILOX):
    """`n` states of Philox4x32-10, which offers every sampler and is the quickest to set up."""


class StatesXORWOW(States, engine=_engines.XORWOW):
    """`n` states of XORWOW."""


class StatesMRG32k3a(States, engine=_engines.MRG):
    """`n` states of MRG32k3a."""


class StatesSobol32(States, engine=_engines.SOBOL32):
    """`n` states, each one dimension of a 32-bit Sobol sequence."""


class StatesSobol64(States, engine=_engines.SOBOL64):
    """`n` states, each one dimension of a 64-bit Sobol sequence."""


class StatesScrambledSobol32(States, engine=_engines.SCRAMBLED32):
    """`n` states, each one dimension of a scrambled 32-bit Sobol sequence."""


class StatesScrambledSobol64(States, engine=_engines.SCRAMBLED64):
    """`n` states, each one dimension of a scrambled 64-bit Sobol sequence."""


class StatesTest(States, engine=_engines.TEST):
    """`n` states of a generator that only counts, for testing."""


class StatesType(types.Array):  # type: ignore[misc]
    """An array of records, but for how it is read from Python."""

    def __init__(self, record_type: Any) -> None:
        super().__init__(record_type, 1, "C", name=f"states({record_type})")


@functools.cache
def _host_type(engine: Engine) -> StatesType:
    return StatesType(engine.record_type)


def _typeof_states(states: States, context: Any) -> StatesType:
    if context.purpose is Purpose.constant:
        raise TypingError(
            f"Numba would freeze the global or captured {states!r}: pass it as an argument"
        )
    return _host_type(states._engine)


def _unbox_states(kind: StatesType, states: Any, c: Any) -> Any:
    records = c.pyapi.object_getattr_string(states, "_host_records")
    value = cgutils.alloca_once(c.builder, c.context.get_value_type(kind), zfill=True)
    failed = cgutils.is_null(c.builder, records)
    with c.builder.if_then(c.builder.not_(failed)):
        c.builder.store(boxing.unbox_array(kind, records, c).value, value)
        c.pyapi.decref(records)
    return extending.NativeValue(c.builder.load(value), is_error=failed)


extending.register_model(StatesType)(extending.models.ArrayModel)
extending.typeof_impl.register(States, _typeof_states)
extending.unbox(StatesType)(_unbox_states)


@functools.cache
def _cuda_that_knows_states() -> Any:
    cuda = numba_cuda()
    from numba.cuda.extending import typeof_impl

    typeof_impl.register(States, _device_type)
    return cuda


def _device_type(states: States, _context: object) -> Any:
    states.__cuda_array_interface__  # noqa: B018  (it refuses states that are on the CPU)
    return _array_type(states._engine)


@functools.cache
def _array_type(engine: Engine) -> Any:
    return types.Array(engine.record_type, 1, "C")
