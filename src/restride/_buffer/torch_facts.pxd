# Asks torch about a tensor. Each Python method costs about as much as torch spends on a tensor of a
# batch in all, so where torch's C++ is as `torch_abi.hpp` expects, that answers instead.

from cpython.object cimport Py_TYPE, PyObject
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.stdint cimport int64_t, uintptr_t
from libcpp cimport bool as cpp_bool

from restride._base.dlpack_abi cimport ExchangeApi, Tensor


cdef extern from "_buffer/torch_abi.hpp" namespace "restride::torch":
    struct StorageHead:
        uintptr_t address
        uintptr_t owner[2]
        int64_t nbytes
        unsigned char nbytes_is_symbolic, is_resizable

    struct TensorHead:
        const StorageHead* storage

    const void* handle_of(object)
    const TensorHead* tensor_head(object)
    const StorageHead* storage_head(object)
    void fetch(const void* start, int lines)
    object ask(object method, object tensor)


ctypedef cpp_bool (*Question)(const void*) noexcept

cdef struct Natives:
    bint are_tried, are_used
    Question is_neg, is_inference, requires_grad


cdef struct Storage:
    uintptr_t address
    int64_t nbytes
    bint is_resizable  # If not, its memory is another library's, and not from torch's cache.


# None and NULL until is_torch_tensor has found that the program imported torch.
cdef object torch_tensor, torch_parameter, torch_storage
cdef const ExchangeApi* torch_api
# Methods of plain tensors. Looking one up would cost half as much as calling it.
cdef object is_contiguous, storage_of, address_of
cdef Natives natives

cdef bint is_torch_tensor(object array) except -1

# Whether torch could describe the tensor, whose type is exactly Tensor or Parameter.
cdef bint borrow(object tensor, Tensor* found) except -1

cdef Storage read_storage(object storage) except *

# False if it is sure that no mode, tracer or transform of torch's is at work on this thread.
cdef bint may_be_watched() noexcept

# Lets autograd notice that the tensor has changed.
cdef int bump_version(object tensor) except -1

# A tensor like `model`, whose type is exactly Tensor and whose device is `device`. `kind` is a
# torch.dtype.
cdef object new_tensor(object model, tuple shape, tuple strides, object kind, int device)


cdef inline bint is_plain_tensor(PyObject* array) noexcept:
    cdef PyObject* kind = <PyObject*>Py_TYPE(<object>array)
    return kind == <PyObject*>torch_tensor or kind == <PyObject*>torch_parameter


# Thousands of tensors do not fit the cache, and each is a chain of three objects. This fetches one
# link for each of three arrays after the one at `position`.
cdef inline void fetch_ahead(tuple arrays, Py_ssize_t position) noexcept:
    if not natives.are_used or position + 12 >= len(arrays):
        return
    fetch(PyTuple_GET_ITEM(arrays, position + 12), 1)
    cdef PyObject* array = PyTuple_GET_ITEM(arrays, position + 8)
    if is_plain_tensor(array):
        fetch(tensor_head(<object>array), 4)
    array = PyTuple_GET_ITEM(arrays, position + 4)
    if is_plain_tensor(array):
        fetch(tensor_head(<object>array).storage, 2)


# That of a tensor which `borrow` has just described. False if torch will not say.
cdef inline bint read_storage_behind(object tensor, Storage* found) except -1:
    cdef const StorageHead* head = tensor_head(tensor).storage if natives.are_used else NULL
    if head == NULL or head.nbytes_is_symbolic:
        try:
            found[0] = read_storage(ask(storage_of, tensor))
        except RuntimeError:
            return False
    else:
        found.address, found.nbytes = head.address, head.nbytes
        found.is_resizable = head.is_resizable
    return True


cdef inline bint is_neg(object tensor) except -1:
    return natives.is_neg(handle_of(tensor)) if natives.are_used else <bint>tensor.is_neg()


cdef inline bint is_inference(object tensor) except -1:
    if natives.are_used:
        return natives.is_inference(handle_of(tensor))
    return tensor.is_inference()


cdef inline bint requires_grad(object tensor) except -1:
    if natives.are_used:
        return natives.requires_grad(tensor_head(tensor))
    return tensor.requires_grad
