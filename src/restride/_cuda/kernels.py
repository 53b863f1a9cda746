"""Compiles and loads the kernel of a device plan."""

from functools import lru_cache

from restride._cuda import driver, source
from restride._jit.compiler import compile
from restride._launch import Launch
from restride._plan.device import DevicePlan


def load(plan: DevicePlan, device_id: int) -> Launch:
    kernel = _kernel(source.program(plan), source.entry_name(plan), driver.architecture(device_id))
    return Launch(kernel, plan.blocks, plan.threads, source.arguments(plan))


@lru_cache(maxsize=512)
def _kernel(program: str, name: str, architecture: str) -> object:
    from cuda.core import ObjectCode

    cubin = compile(program, arch=architecture, include_dirs=[source.INCLUDE_DIR]).code
    return ObjectCode.from_cubin(cubin).get_kernel(name)
