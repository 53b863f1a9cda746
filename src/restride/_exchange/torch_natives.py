"""Finds the parts of torch below its Python interface that `_buffer/torch_facts.pyx` uses."""

import ctypes
import sys
from typing import Any

# These spell out their parameters, so one that torch changes is no longer found.
_SYMBOLS = {
    "is_neg": "_ZN2at6native6is_negERKNS_6TensorE",
    "is_inference": "_ZN2at6native12is_inferenceERKNS_6TensorE",
    "requires_grad": "_ZNK3c1010TensorImpl13requires_gradEv",
    "bump_version": "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE",
    "to_dlpack": "_ZN2at17toDLPackNonOwningERKNS_6TensorEP8DLTensor",
    "count_modes": "_ZN3c104impl20TorchDispatchModeTLS9stack_lenEv",
    "has_function_mode": "_ZN2at4impl27torch_function_mode_enabledEv",
    "is_key_included": "_ZN3c104impl28tls_is_dispatch_key_includedENS_11DispatchKeyE",
}
_WATCHING_KEYS = "Tracer", "FuncTorchDynamicLayerFrontMode", "FuncTorchDynamicLayerBackMode"


def find_functions() -> tuple[dict[str, int], list[int]] | None:
    """The address of each, and the dispatch keys of tracers. None unless torch has them all."""
    core = sys.modules["torch"]._C
    try:
        library = ctypes.CDLL(core.__file__)
        addresses = {
            name: ctypes.c_size_t.from_buffer(library[symbol]).value
            for name, symbol in _SYMBOLS.items()
        }
        return addresses, [int(core._dispatch_key_parse(key)) for key in _WATCHING_KEYS]
    except (OSError, AttributeError, RuntimeError):
        return None


def find_allocators() -> tuple[Any, Any, Any]:
    """What compiled graphs allocate with, in half the time of an operator: on the CPU and on the
    current GPU. The last function says which GPU that is. Any may be None.
    """
    core = sys.modules["torch"]._C
    guards = getattr(getattr(core, "_dynamo", None), "guards", None)
    current_gpu = getattr(core, "_cuda_getDevice", None)
    on_gpu = getattr(guards, "_empty_strided_cuda", None) if current_gpu else None
    return getattr(guards, "_empty_strided_cpu", None), on_gpu, current_gpu
