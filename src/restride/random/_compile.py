"""What programs written for `nvmath.device.random` pass to `cuda.jit`. Nothing needs linking."""

from typing import Any, NamedTuple

from restride.random._cuda_support import numba_cuda


class ComputeCapability(NamedTuple):
    """The version of a GPU's architecture, such as (9, 0)."""

    major: int
    minor: int
    arch: str = ""

    @property
    def integer(self) -> int:
        """900 for (9, 0), like `__CUDA_ARCH__`."""
        return self.major * 100 + self.minor * 10

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}{self.arch}"


class Compile:
    """Gives `cuda.jit(link=apis.files, extensions=apis.extension)` two empty lists.

    `cc` defaults to the current GPU's, or stays None where there is none. It changes nothing.
    """

    cc: ComputeCapability | None

    def __init__(self, cc: ComputeCapability | tuple[int, int] | None = None) -> None:
        self.cc = _current_capability() if cc is None else _checked(cc)

    @property
    def files(self) -> list[Any]:
        """An empty list, for `link=`."""
        return []

    @property
    def extension(self) -> list[Any]:
        """An empty list, for `extensions=`."""
        return []


def _checked(cc: Any) -> ComputeCapability:
    if not (
        isinstance(cc, tuple)
        and len(cc) in (2, 3)
        and all(isinstance(part, int) and part >= 0 for part in cc[:2])
    ):
        raise TypeError(f"cc must be None or such as ComputeCapability(9, 0), not {cc!r}")
    return ComputeCapability(*cc)


def _current_capability() -> ComputeCapability | None:
    try:
        cuda = numba_cuda()
    except RuntimeError:
        return None
    return ComputeCapability(*cuda.get_current_device().compute_capability)
