"""Compiles CUDA C++ through the cache. Given an architecture, this needs no GPU and no driver."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from restride._cuda import driver
from restride._include import get_include
from restride._jit import cache, headers, nvrtc

Output: TypeAlias = Literal["cubin", "ptx", "ltoir"]
Folders: TypeAlias = Iterable[str | os.PathLike[str]]

# Change it with the format of an entry.
_ENTRY_FORMAT = 2
_ARCH = re.compile(r"(?:sm_|compute_)?([1-9][0-9]{1,2}[af]?)")
_ARGUMENT_FOR_OPTION = {
    "-arch": "arch=",
    "--gpu-architecture": "arch=",
    "-dlto": 'output="ltoir"',
    "--dlink-time-opt": 'output="ltoir"',
    "-rdc": "rdc=",
    "--relocatable-device-code": "rdc=",
}


@dataclass(frozen=True)
class Compiled:
    """What `compile` returns. `log` holds NVRTC's warnings."""

    code: bytes = field(repr=False)
    output: Output
    arch: str
    log: str = field(repr=False)

    def to_numba(self) -> Any:
        """This LTO-IR, for the `link=` of `numba.cuda.declare_device` or `numba.cuda.jit`."""
        if self.output != "ltoir":
            raise ValueError(f'Numba links LTO-IR, not {self.output}: compile with output="ltoir"')
        from restride._jit.numba_link import import_numba_cuda

        return import_numba_cuda("linking into Numba").LTOIR(self.code)


def compile(
    source: str,
    *,
    arch: str | None = None,
    output: Output = "cubin",
    rdc: bool = False,
    options: Iterable[str] = (),
    include_dirs: Folders = (),
) -> Compiled:
    """Compile CUDA C++ with NVRTC, or take the result from the cache.

    `arch` is a name such as "sm_90", by default that of the current GPU. `rdc` asks for relocatable
    device code, which LTO-IR always is. `options` go to NVRTC. The headers of restride, CUDA, CCCL
    and cuRAND are found after those in `include_dirs`. Raises `CompileError` with NVRTC's log.
    """
    check_text("source", source)
    if not isinstance(output, str) or output not in nvrtc.OUTPUTS:
        raise ValueError(f"output must be 'cubin', 'ptx' or 'ltoir', not {output!r}")
    flags = user_flags(options, include_dirs)
    arch = current_architecture() if arch is None else _parse_architecture(arch, output)
    product = build(source, arch, output, [*flags, "-rdc=true"] if rdc else flags)
    return Compiled(product.code, output, arch, product.log)


def check_text(what: str, text: object) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a str, not {type(text).__name__}")
    if "\0" in text:
        raise ValueError(f"{what} has a null character at {text.index(chr(0))}: remove it")


def user_flags(options: Iterable[str], include_dirs: Folders) -> list[str]:
    """Check the two arguments, and turn them into NVRTC's options."""
    flags = _as_list("options", options)
    for option in flags:
        check_text("each of options", option)
        if argument := _ARGUMENT_FOR_OPTION.get(re.split("[= ]", option.strip())[0]):
            raise ValueError(f"the option {option!r} is set by compile's argument {argument}")
    for folder in map(os.fsdecode, _as_list("include_dirs", include_dirs)):
        if not os.path.isdir(folder):
            raise NotADirectoryError(f"include_dirs names {folder!r}, which is not a folder")
        flags.append(f"-I{os.path.realpath(folder)}")
    return flags


def _as_list(what: str, items: object) -> list[Any]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise TypeError(f"{what} must be a list or tuple, such as [{items!r}], not {items!r}")
    return list(items)


def current_architecture() -> str:
    try:
        return driver.architecture(driver.current_device())
    except RuntimeError as error:
        error.add_note('restride.jit.compile needs no GPU when given arch=, such as "sm_90".')
        raise


def _parse_architecture(arch: object, output: str) -> str:
    if not isinstance(arch, str):
        raise TypeError(f'arch must be a str such as "sm_90", not {arch!r}')
    if not (match := _ARCH.fullmatch(arch)):
        raise ValueError(f'arch must be a name such as "sm_90", not {arch!r}')
    if output == "cubin" and arch.startswith("compute_"):
        raise ValueError(f'{arch} has no cubin: pass arch="sm_{match[1]}", or output="ptx"')
    return f"sm_{match[1]}"


def build(
    source: str, arch: str, output: Output, flags: Sequence[str], names: Sequence[str] = ()
) -> nvrtc.Product:
    """Compile arguments that have been checked. `names` are C++ expressions to mangle."""
    options = [*_target_options(arch, output), "-default-device", *flags, f"-I{get_include()}"]
    if not any(flag.lstrip().startswith(("-std", "--std")) for flag in flags):
        options.append("-std=c++17")

    scan = headers.scan(source, options)
    # The search can start a process, so code that needs none of NVIDIA's headers skips it.
    toolkit = headers.toolkit() if scan.needs_toolkit or not scan.is_complete else None
    key = repr((_ENTRY_FORMAT, nvrtc.build(), source, output, options, names, scan, toolkit))
    if scan.is_complete and (entry := cache.read(key)) is not None:
        return _decode(entry)

    toolkit_options = [f"-I{folder}" for folder in toolkit.folders] if toolkit else []
    try:
        product = nvrtc.run(source, [*options, *toolkit_options], output, names)
    except nvrtc.CompileError as error:
        if toolkit and toolkit.missing and "open source file" in error.log:
            error.add_note(
                f"No headers were found for {', '.join(toolkit.missing)}. Install "
                f'"cuda-toolkit[{",".join(toolkit.missing)}]=={nvrtc.version()}.*" with pip, '
                "or set CUDA_HOME to a toolkit."
            )
        raise
    # A header that was saved meanwhile would leave new code under the old key.
    if scan.is_complete and headers.scan(source, options) == scan:
        cache.write(key, _encode(product))
    return product


def _target_options(arch: str, output: Output) -> list[str]:
    if int(arch.removeprefix("sm_").rstrip("af")) not in nvrtc.architectures():
        known = ", ".join(f"sm_{number}" for number in nvrtc.architectures())
        raise ValueError(f"NVRTC {nvrtc.version()} cannot compile for {arch}, only for {known}")
    if output == "cubin":
        return [f"-arch={arch}"]
    virtual = f"-arch={arch.replace('sm_', 'compute_')}"
    return [virtual, "-dlto"] if output == "ltoir" else [virtual]


def _encode(product: nvrtc.Product) -> bytes:
    return json.dumps([product.log, product.mangled_names]).encode() + b"\n" + product.code


def _decode(entry: bytes) -> nvrtc.Product:
    head, _, code = entry.partition(b"\n")
    log, mangled_names = json.loads(head)
    return nvrtc.Product(code, log, tuple(mangled_names))
