"""What restride needs of torch."""

import operator
import sys
from functools import cache, lru_cache
from typing import Any

from restride._base.dtypes import DType, dtype_name

Ints = tuple[int, ...]

_ORDERS = {
    "torch.contiguous_format": "C",
    "torch.preserve_format": "K",
    "torch.channels_last": (0, 2, 3, 1),
    "torch.channels_last_3d": (0, 2, 3, 4, 1),
}

MAY_BE_HELD = True
# A storage that cannot be resized has its memory from another library, not from torch's cache.
frees_in_stream_order = operator.methodcaller("resizable")


def is_array(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def check_flags(tensor: Any, name: str) -> None:
    """Raise if the tensor is more than its bytes."""
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        raise BufferError(
            f"{name} requires grad, and autograd cannot follow restride: pass tensor.detach(), or "
            "work under torch.no_grad()"
        )
    if tensor.is_conj():
        raise BufferError(
            f"{name} is conjugated lazily, so its memory does not hold its values: pass "
            "tensor.resolve_conj()"
        )
    if tensor.is_neg():
        raise BufferError(
            f"{name} is negated lazily, so its memory does not hold its values: pass "
            "tensor.resolve_neg()"
        )


def export(tensor: Any, name: str) -> tuple[object, object, object]:
    """A capsule with no stream ordered, the storage, and the current stream."""
    torch = sys.modules["torch"]
    check_flags(tensor, name)
    try:
        storage = tensor.untyped_storage()
        if tensor.numel() and not storage.data_ptr():
            raise ValueError("it has no memory of its own")
        capsule = torch.utils.dlpack.to_dlpack(tensor.detach())
    except Exception as error:
        raise refusal(tensor, name, error) from error
    return (
        capsule,
        storage,
        torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0,
    )


def refusal(tensor: Any, name: str, error: Exception) -> BufferError:
    from restride._exchange.interrupts import raise_if_from_signal

    raise_if_from_signal(error)
    reason = str(error).partition("\n")[0]
    return BufferError(
        f"{name} (a {type(tensor).__name__} of {tensor.dtype}, {tensor.layout}, on "
        f"{tensor.device}) cannot be viewed: {reason}. Pass a plain strided tensor on the CPU or "
        "a CUDA device"
    )


def storage_error(tensor: Any, name: str) -> BufferError:
    return BufferError(
        f"{name} has shape {tuple(tensor.shape)} at offset {tensor.storage_offset()}, but its "
        f"storage of {tensor.untyped_storage().nbytes()} bytes has been shrunk or has no memory: "
        "restore it with untyped_storage().resize_(), or pass a tensor that is not being traced"
    )


@cache
def write_recorder() -> Any:
    """The function that lets autograd notice that a tensor which it saved has changed."""
    return sys.modules["torch"].autograd.graph.increment_version


def require_inference_mode() -> None:
    if not sys.modules["torch"].is_inference_mode_enabled():
        raise RuntimeError(
            "the destination is an inference tensor, which may be written only in "
            "torch.inference_mode(): write there, or into tensor.clone()"
        )


@lru_cache(maxsize=256)
def own_stream(device: int, handle: int) -> Any:
    """The current stream, which has that handle, unless it is another library's and may go."""
    stream = sys.modules["torch"].cuda.current_stream(device)
    return None if stream.stream_id == handle else stream


@lru_cache(maxsize=64)
def torch_dtype(dtype: DType) -> Any:
    torch = sys.modules["torch"]
    if not isinstance(kind := getattr(torch, dtype_name(dtype), None), torch.dtype):
        raise TypeError(
            f"torch has no dtype {dtype_name(dtype)}: choose another, or pass an array as out="
        )
    return kind


def empty(model: Any, shape: Ints, strides: Ints, dtype: DType | None, device: int | None) -> Any:
    kind = None if dtype is None else torch_dtype(dtype)
    place = "cpu" if device == -1 else device
    return model.new_empty_strided(shape, strides, dtype=kind, device=place)


def order_of(order: object) -> object:
    """restride's name for one of torch's memory formats. Anything else is left as is."""
    return _ORDERS[str(order)] if type(order).__name__ == "memory_format" else order
