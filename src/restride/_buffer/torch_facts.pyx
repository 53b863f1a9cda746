# cython: binding=False
"""Finds torch once the program has imported it, and the quickest ways to ask it about tensors."""

from cpython.object cimport PyObject_TypeCheck, PyTypeObject
from libc.stdint cimport uint16_t

from restride._base.view cimport HOST
from restride._buffer.dlpack_import cimport find_exchange_api

import sys

from restride._exchange import torch_tensors

cdef extern from "_buffer/torch_abi.hpp" namespace "restride::torch":
    bint succeeds(uintptr_t function, const void* tensor)
    bint succeeds(uintptr_t function, const void* tensor, Tensor* found)

ctypedef int64_t (*Count)() noexcept
ctypedef cpp_bool (*Flag)() noexcept
ctypedef cpp_bool (*KeyQuestion)(uint16_t) noexcept

cdef dict modules = sys.modules
cdef uintptr_t bump = 0, to_dlpack = 0
cdef Count count_modes
cdef Flag has_function_mode
cdef KeyQuestion is_key_included
cdef uint16_t watching_keys[3]
cdef object empty_on_host = None, empty_on_gpu = None, current_gpu = None


cdef bint is_torch_tensor(object array) except -1:
    if torch_tensor is None and not find_torch():
        return False
    return PyObject_TypeCheck(array, <PyTypeObject*>torch_tensor)


cdef bint find_torch() except -1:
    global torch_tensor, torch_parameter, torch_storage, torch_api
    global is_contiguous, storage_of, address_of
    if (torch := modules.get("torch")) is None:
        return False
    tensor, storage = getattr(torch, "Tensor", None), getattr(torch, "UntypedStorage", None)
    if not (isinstance(tensor, type) and isinstance(storage, type)):
        return False
    is_contiguous, storage_of = tensor.is_contiguous, tensor.untyped_storage
    address_of, torch_storage = tensor.data_ptr, storage
    torch_api = find_exchange_api(tensor)
    torch_parameter = getattr(modules.get("torch.nn"), "Parameter", None)
    torch_tensor = tensor
    return True


cdef bint borrow(object tensor, Tensor* found) except -1:
    if natives.are_used:
        return succeeds(to_dlpack, handle_of(tensor), found)
    if torch_api == NULL or torch_api.borrow_tensor == NULL:
        return False
    try:
        torch_api.borrow_tensor(<PyObject*>tensor, found)
        if not natives.are_tried:
            try_natives(tensor)
            torch_api.borrow_tensor(<PyObject*>tensor, found)  # Other threads have run.
    except Exception as error:
        from restride._exchange.interrupts import raise_if_from_signal

        raise_if_from_signal(error)
        return False
    return True


# Making a tensor for this could disturb a trace, so it waits for one of the caller's.
cdef int try_natives(object tensor) except -1:
    global bump, to_dlpack, count_modes, has_function_mode, is_key_included
    global empty_on_host, empty_on_gpu, current_gpu
    natives.are_tried = True
    from restride._exchange import torch_natives

    if (found := torch_natives.find_functions()) is None or not has_expected_heads(tensor):
        return 0
    addresses, keys = found
    natives.is_neg = <Question><uintptr_t>addresses["is_neg"]
    natives.is_inference = <Question><uintptr_t>addresses["is_inference"]
    natives.requires_grad = <Question><uintptr_t>addresses["requires_grad"]
    bump, to_dlpack = addresses["bump_version"], addresses["to_dlpack"]
    count_modes = <Count><uintptr_t>addresses["count_modes"]
    has_function_mode = <Flag><uintptr_t>addresses["has_function_mode"]
    is_key_included = <KeyQuestion><uintptr_t>addresses["is_key_included"]
    watching_keys[:] = keys
    empty_on_host, empty_on_gpu, current_gpu = torch_natives.find_allocators()
    natives.are_used = True
    return 0


# No pointer is followed before torch has named it.
cdef bint has_expected_heads(object tensor) except -1:
    cdef const StorageHead* head
    whole = torch_storage(48)
    for storage in (whole, whole[8:31]):  # Only the first can be resized.
        head = storage_head(storage)
        if <uintptr_t>head != storage._cdata or (
            head.address, head.nbytes, head.nbytes_is_symbolic, head.is_resizable
        ) != (storage.data_ptr(), storage.nbytes(), False, storage.resizable()):
            return False
    return (
        <uintptr_t>tensor_head(tensor) == tensor._cdata
        and <uintptr_t>tensor_head(tensor).storage == ask(storage_of, tensor)._cdata
    )


def allow_natives(bint allowed):
    """For tests of the other way. Returns whether natives were in use."""
    were_used = natives.are_used
    natives.are_tried, natives.are_used = not allowed, False
    return were_used


cdef Storage read_storage(object storage) except *:
    cdef const StorageHead* head = NULL
    if natives.are_used and type(storage) is torch_storage:
        head = storage_head(storage)
    # An ordinary allocation is its own context. For any other, data_ptr may have an error to raise,
    # or memory to copy that a lazy clone shares.
    if (
        head == NULL or head.nbytes_is_symbolic or not head.address
        or head.address not in (head.owner[0], head.owner[1])
    ):
        return Storage(storage.data_ptr(), storage.nbytes(), storage.resizable())
    return Storage(head.address, head.nbytes, head.is_resizable)


cdef bint may_be_watched() noexcept:
    cdef uint16_t key
    if not natives.are_used or count_modes() or has_function_mode():
        return True
    for key in watching_keys:
        if is_key_included(key):
            return True
    return False


cdef int bump_version(object tensor) except -1:
    if not (natives.are_used and succeeds(bump, handle_of(tensor))):
        torch_tensors.write_recorder()(tensor)
    return 0


cdef object new_tensor(object model, tuple shape, tuple strides, object kind, int device):
    empty = empty_on_host if device == HOST else empty_on_gpu
    if not natives.are_used or empty is None or (device != HOST and current_gpu() != device):
        return model.new_empty_strided(shape, strides, dtype=kind)
    return empty(shape, strides, kind)
