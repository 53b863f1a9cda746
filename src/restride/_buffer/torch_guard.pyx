# cython: auto_pickle=False
"""Views torch tensors, and watches over the storage behind them."""

cimport cython
from libc.stdint cimport uintptr_t

from restride._base.dlpack_abi cimport CODE_COMPLEX, Tensor
from restride._buffer.buffer cimport ledger_of
from restride._buffer.dlpack_import cimport (
    take_capsule, with_current_stream, with_stream, wrap_tensor,
)
from restride._buffer.ledger cimport Guard
from restride._buffer.torch_facts cimport (
    Storage, ask, borrow, bump_version, is_inference, is_neg, read_storage, requires_grad,
    storage_of, torch_api, torch_tensor,
)
from restride._layout.geometry cimport span_in_bytes

from restride._exchange import torch_tensors


@cython.final
@cython.internal
@cython.no_gc_clear
cdef class TorchGuard(Guard):
    cdef object tensor, storage
    cdef uintptr_t address  # where the storage was at first
    cdef uintptr_t offset, span  # the part of it that the buffer views

    cdef bint fits_in(self, uintptr_t size) noexcept:
        return self.span <= size and self.offset <= size - self.span

    cdef int check(self) except -1:
        cdef Storage now = read_storage(self.storage)
        if now.address != self.address or not self.fits_in(now.nbytes):
            raise BufferError(
                "the storage of the torch tensor that this buffer views has been moved or shrunk, "
                "as by resize_() or share_memory_(): call restride.asbuffer on the tensor again"
            )
        return 0

    cdef int check_write(self) except -1:
        if is_inference(self.tensor):
            torch_tensors.require_inference_mode()
        return 0

    cdef int note_write(self) except -1:
        return bump_version(self.tensor)

    cdef bint defer_reuse(self, uintptr_t handle) except -1:
        if (stream := torch_tensors.own_stream(self.tensor.get_device(), handle)) is not None:
            self.tensor.record_stream(stream)
        return stream is not None


cdef NDBuffer from_torch(object tensor, str name):
    cdef Storage stored
    cdef NDBuffer buffer
    buffer = from_plain_torch(tensor, name) if type(tensor) is torch_tensor else None
    if buffer is None:
        buffer = from_any_torch(tensor, name)
    cdef TorchGuard guard = TorchGuard.__new__(TorchGuard)
    guard.tensor, guard.storage = tensor, buffer._owner
    if buffer._layout.geometry.volume:
        try:
            stored = read_storage(guard.storage)
        except RuntimeError as error:
            raise torch_tensors.refusal(tensor, name, error) from error
        # torch's strides are never negative.
        guard.address, guard.offset = stored.address, buffer._address - stored.address
        guard.span = span_in_bytes(&buffer._layout.geometry)
        if not (guard.address and guard.fits_in(stored.nbytes)):
            raise torch_tensors.storage_error(tensor, name)
    ledger_of(buffer).guard = guard
    return buffer


cdef NDBuffer from_plain_torch(object tensor, str name):
    """None if torch's C exchange API is missing, or refuses the tensor."""
    cdef Tensor borrowed
    # torch exports these without a word, and with the wrong values.
    if requires_grad(tensor) or is_neg(tensor):
        torch_tensors.check_flags(tensor, name)
    try:
        # The tensor would not do as the owner: set_() gives it other memory.
        storage = ask(storage_of, tensor)
    except Exception as error:
        raise torch_tensors.refusal(tensor, name, error) from error
    if not borrow(tensor, &borrowed):
        return None
    buffer = with_current_stream(wrap_tensor(&borrowed, 0, storage), torch_api)
    if borrowed.code == CODE_COMPLEX:
        torch_tensors.check_flags(tensor, name)
    return buffer


cdef NDBuffer from_any_torch(object tensor, str name):
    """The slower way, for subclasses and for releases without the C exchange API."""
    capsule, storage, stream = torch_tensors.export(tensor, name)
    buffer = with_stream(take_capsule(capsule), stream, True)
    buffer._owner = storage
    buffer._readonly = False  # torch has no read-only tensors
    return buffer
