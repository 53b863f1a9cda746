# cython: binding=False
"""Tells plain memory from arrays that are more than their bytes. handlers.pxd has the rule."""

from cpython.buffer cimport PyObject_CheckBuffer

from restride._base.dlpack_abi cimport CODE_COMPLEX, KIND_CPU, KIND_CUDA, KIND_PINNED, Tensor
from restride._base.numpy_abi cimport import_numpy, is_ndarray, is_plain_ndarray
from restride._buffer.buffer cimport NDBuffer
from restride._buffer.torch_facts cimport (
    borrow, is_neg, is_torch_tensor, may_be_watched, requires_grad, torch_tensor,
)

import sys

import numpy

from restride._exchange import jax_arrays

import_numpy()

cdef enum Standing:
    PLAIN
    DIFFERENTIATED  # plain memory, which autograd must be told about
    OPAQUE

cdef object numpy_function = numpy.ndarray.__array_function__
cdef tuple PROTOCOLS = ("__dlpack__", "__array_interface__", "__cuda_array_interface__")
cdef object load_gradients = None
cdef list torch_state = []


def find_gradients_with(load):
    """The gradients call the public functions, so the top of the package hands them in."""
    global load_gradients
    load_gradients = load


cdef object handler_for(object array, object device):
    if is_plain_ndarray(array) or isinstance(array, NDBuffer):
        return None
    if is_torch_tensor(array):
        return torch_handler(OPAQUE if torch_is_watching() else standing_of(array), device)
    if is_ndarray(array):
        if type(array).__array_function__ is numpy_function:
            return None
        from restride._exchange import numpy_lines
        return numpy_lines
    if jax_arrays.is_array(array):
        from restride._exchange import jax_lines
        return None if jax_lines.is_plain(array, device) else jax_lines
    # Such as a proxy of torch.fx.
    if hasattr(type(array), "__torch_function__") and not offers_a_view(type(array)):
        return torch_handler(OPAQUE, device)
    return None


cdef object handler_for_all(object arrays, object device):
    cdef Standing standing = PLAIN
    cdef bint has_tensors = False
    for array in arrays:
        if array is None or is_plain_ndarray(array):
            continue
        if is_torch_tensor(array):
            standing = max(standing, standing_of(array))
            has_tensors = True
        elif (handler := handler_for(array, device)) is not None:
            return handler
    if not has_tensors:
        return None
    return torch_handler(OPAQUE if torch_is_watching() else standing, device)


cdef object torch_handler(Standing standing, object device):
    if standing == PLAIN and device is None:
        return None
    cdef TorchState state = state_of_torch()
    if standing == OPAQUE or (device is not None and not state.lines.is_driven(device)):
        return state.lines
    if standing == DIFFERENTIATED and state.gradients is None:
        state.gradients = load_gradients()
    return None if standing == PLAIN else state.gradients


cdef class TorchState:
    """torch's functions that each call asks, looked up once."""

    cdef object lines, gradients
    cdef object count_modes, has_function_mode, is_tracing, is_transforming, is_grad_enabled
    cdef dict forward_mode

    def __cinit__(self):
        from restride._exchange import torch_lines

        torch = sys.modules["torch"]
        self.lines = torch_lines
        self.count_modes = torch._C._len_torch_dispatch_stack
        self.has_function_mode = torch._C._is_torch_function_mode_enabled
        self.is_tracing = torch._C._is_tracing
        self.is_transforming = torch._C._are_functorch_transforms_active
        self.is_grad_enabled = torch.is_grad_enabled
        self.forward_mode = vars(torch.autograd.forward_ad)


cdef inline TorchState state_of_torch():
    if not torch_state:
        torch_state.append(TorchState())
    return <TorchState>torch_state[0]


cdef bint torch_is_watching() except -1:
    if not may_be_watched():
        return False
    cdef TorchState state = state_of_torch()
    return (
        state.count_modes() or state.is_tracing() or state.is_transforming()
        or (state.has_function_mode() and state.lines.is_traced_before_dispatch())
    )


cdef bint is_in_forward_mode() except -1:
    return <long>state_of_torch().forward_mode["_current_level"] >= 0


cdef Standing standing_of(object tensor) except *:
    cdef TorchState state = state_of_torch()
    cdef bint is_usual = has_plain_memory(tensor)
    if not (is_usual or state.lines.has_plain_memory(tensor)):
        return OPAQUE
    cdef bint wants_grad = requires_grad(tensor) if is_usual else <bint>tensor.requires_grad
    if wants_grad and state.is_grad_enabled():
        return DIFFERENTIATED
    if is_in_forward_mode() and state.lines.has_tangent(tensor):
        return DIFFERENTIATED
    return PLAIN


# Settles the usual tensor quickly. False means that Python must look closer.
cdef inline bint has_plain_memory(object tensor) except -1:
    cdef Tensor found
    if type(tensor) is not torch_tensor or not borrow(tensor, &found):
        return False
    return (
        found.data != NULL and found.code != CODE_COMPLEX
        and found.device_type in (KIND_CPU, KIND_CUDA, KIND_PINNED) and not is_neg(tensor)
    )


cdef object as_source(object value, object dtype=None):
    if is_ndarray(value) or isinstance(value, NDBuffer) or is_torch_tensor(value):
        return value
    if PyObject_CheckBuffer(value):
        return value
    if isinstance(value, (int, float, complex, list, tuple)) and not offers_a_view(value):
        from restride._exchange import numpy_lines
        return numpy_lines.from_values(value, dtype)
    if hasattr(type(value), "__array__") and not offers_a_view(value):
        if not jax_arrays.is_array(value):
            return numpy.asarray(value)
    return value


cdef bint offers_a_view(object value) except -1:
    for name in PROTOCOLS:
        if hasattr(type(value), name) or hasattr(value, name):
            return True
    return False
