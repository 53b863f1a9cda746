"""Reads a torch tensor for the length of one call, in far less time than a view takes."""

from cpython.object cimport PyObject
from libc.stdint cimport int64_t

from restride._base.checked cimport add_overflows, mul_overflows
from restride._base.dlpack_abi cimport CODE_COMPLEX, KIND_CPU, KIND_CUDA, KIND_PINNED, Tensor
from restride._base.view cimport HOST, MAX_RANK
from restride._buffer.dlpack_import cimport CODES, dtype_of
from restride._buffer.torch_facts cimport (
    Storage, ask, borrow, is_plain_tensor, read_storage_behind, storage_of, torch_api,
)

from restride._exchange import torch_tensors

cdef object ADAPTER = torch_tensors


cdef bint read_tensor(Operand* operand, object array, Storage* storage) except -1:
    cdef Tensor found
    if not is_plain_tensor(<PyObject*>array) or not borrow(array, &found) or (
        found.code == CODE_COMPLEX or found.code >= CODES or found.lanes != 1 or found.bits % 8
        or found.ndim > MAX_RANK or found.device_type not in (KIND_CPU, KIND_CUDA, KIND_PINNED)
        or (found.ndim and found.strides == NULL)
    ):
        return False

    cdef int a
    cdef int64_t reach, last = 0, itemsize = found.bits // 8
    cdef bint has_items = True
    for a in range(found.ndim):
        has_items &= found.shape[a] > 0
        operand.view.shape[a] = found.shape[a]
        if (
            found.strides[a] < 0
            or mul_overflows(found.strides[a], itemsize, &operand.view.strides[a])
            or mul_overflows(found.shape[a] - 1, found.strides[a], &reach)
            or add_overflows(last, reach, &last)
        ):
            return False
    if not read_storage_behind(array, storage):
        return False
    # A storage can be shrunk under its tensors.
    operand.view.address = <uintptr_t>found.data + found.byte_offset
    cdef uintptr_t offset = operand.view.address - storage.address
    if has_items and (
        storage.address == 0 or offset > <uintptr_t>storage.nbytes
        or mul_overflows(last + 1, itemsize, &last) or last > storage.nbytes - <int64_t>offset
    ):
        return False

    operand.view.device = found.device_id if found.device_type == KIND_CUDA else HOST
    operand.view.ndim, operand.view.itemsize = found.ndim, itemsize
    operand.adopted, operand.owner = <PyObject*>array, <PyObject*>None
    dtype = dtype_of(&found, 0)[0]  # which keeps it alive
    operand.dtype, operand.adapter = <PyObject*>dtype, <PyObject*>ADAPTER
    operand.readonly, operand.is_foreign = False, True
    operand.ledger = NULL
    return True


cdef object take_owner(Operand* operand):
    storage = ask(storage_of, <object>operand.adopted)
    operand.owner = <PyObject*>storage
    return storage


cdef object read_settled_tensor(Operand* operand, object array):
    cdef Storage storage
    if not read_tensor(operand, array, &storage):
        return None
    if operand.view.device == HOST:
        return take_owner(operand)
    return array if needs_no_hold(&storage, current_stream(operand.view.device)) else None


cdef uintptr_t current_stream(int device) except? 1:
    cdef void* stream = NULL
    torch_api.current_stream(KIND_CUDA, device, &stream)
    return <uintptr_t>stream
