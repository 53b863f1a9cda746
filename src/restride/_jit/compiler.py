"""Compiles CUDA C++ with NVRTC. This needs no GPU and no driver."""

import hashlib
from functools import cache as memoize
from pathlib import Path

from restride._jit import cache

INSTALL_HINT = (
    "install restride with the extra cu13, or cu12 if nvidia-smi shows CUDA 12, "
    'as in pip install ".[cu13]"'
)


def compile_cubin(source: str, architecture: str, include_dir: Path) -> bytes:
    """Machine code for `architecture`, such as "sm_90". The headers must not change meanwhile."""
    try:
        from cuda.bindings import nvrtc
        from cuda.core import Program, ProgramOptions

        version = nvrtc.nvrtcVersion()[1:]
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(f"NVRTC is missing ({error}): {INSTALL_HINT}") from error

    standard = "c++17"
    key = repr((source, architecture, standard, version, _digest(include_dir)))
    cubin = cache.read(key)
    if cubin is None:
        options = ProgramOptions(arch=architecture, std=standard, include_path=str(include_dir))
        cubin = bytes(Program(source, "c++", options).compile("cubin").code)
        cache.write(key, cubin)
    return cubin


@memoize
def _digest(include_dir: Path) -> str:
    headers = [(path.name, path.read_bytes()) for path in sorted(include_dir.glob("*.cuh"))]
    return hashlib.sha256(repr(headers).encode()).hexdigest()
