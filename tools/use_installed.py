"""Uses the installed restride as a new user would. It needs no test package and no GPU.

With `--extras`, it also uses what the extras cu13 and numba bring, mypy and a C++ compiler.
"""

import os
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import chdir
from importlib import metadata
from pathlib import Path

import numpy as np

import restride as rs

PACKAGE = Path(rs.__file__).parent


def run(*command: object, stdin: str | None = None) -> str:
    words = [str(part) for part in command]
    done = subprocess.run(words, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, f"{words}\n{done.stdout}{done.stderr}"
    return done.stdout


def check_installation() -> None:
    assert PACKAGE.parent.samefile(sysconfig.get_path("platlib")), PACKAGE
    assert metadata.version("restride") == rs.__version__
    assert Path(rs.get_include(), "restride", "dlpack.hpp").is_file()
    if sysconfig.get_config_var("Py_GIL_DISABLED"):
        assert not sys._is_gil_enabled()


def check_copies() -> None:
    images = np.random.default_rng(0).integers(0, 256, (8, 300, 401, 3), np.uint8)
    planes = images.transpose(0, 3, 1, 2)
    dense = rs.contiguous(planes)
    assert dense.flags.c_contiguous
    assert np.array_equal(dense, planes)
    rs.copy(dense, rs.asbuffer(planes)[..., ::-1])
    assert np.array_equal(dense, planes[..., ::-1])


def check_command() -> None:
    command = Path(sysconfig.get_path("scripts"), "restride")
    assert rs.__version__ in run(command, "info")
    assert "matrix-" in run(command, "bench", "--only", "matrix-u8", "--peers", "none")


def check_kernels() -> None:
    folder = PACKAGE / "_cuda" / "include"
    source = "".join(f"#include <{name}>\n" for name in ["box.cuh", "general.cuh"])
    source += """#include <cuda_fp16.h>
    #include <restride/mdspan.hpp>
    extern "C" __global__ void clear(restride::view<__half, 1> a) { to_mdspan(a)(0) = 0; }"""
    assert b"clear" in rs.jit.compile(source, arch="sm_80", include_dirs=[folder]).code


def check_random() -> None:
    values = rs.random.Generator(1).uniform(out=np.zeros(10_000, np.float32))
    assert 0.48 < values.mean() < 0.52


def check_types() -> None:
    program = "import restride; reveal_type(restride.asbuffer(b'').layout.itemsize)"
    assert 'int"' in run(sys.executable, "-m", "mypy", "--strict", "-c", program)


def check_headers() -> None:
    compiler = os.environ.get("CXX", "c++").split()
    flags = "-std=c++17", "-fsyntax-only", f"-I{rs.get_include()}", "-xc++"
    run(*compiler, *flags, "-", stdin="#include <restride/dlpack.hpp>\nrestride::dlpack_tensor t;")


def main() -> None:
    checks = [check_installation, check_copies, check_command]
    if "--extras" in sys.argv:
        checks += [check_kernels, check_random, check_types, check_headers]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["RESTRIDE_CACHE_DIR"] = folder
        for check in checks:
            check()
            print(f"  {check.__name__.removeprefix('check_')}: ok", flush=True)


if __name__ == "__main__":
    main()
