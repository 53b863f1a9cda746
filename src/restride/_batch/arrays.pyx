# cython: auto_pickle=False
"""Describes many arrays in one compiled loop."""

cimport cython
from cpython.object cimport PyObject
from libc.string cimport memcpy

from restride._base.numpy_abi cimport import_numpy, is_plain_ndarray
from restride._batch.tensors cimport new_tensor_reader
from restride._buffer.adopt cimport describe
from restride._buffer.buffer cimport NDBuffer
from restride._buffer.torch_facts cimport fetch_ahead, is_plain_tensor, is_torch_tensor

import_numpy()


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Arrays:
    pass


cdef tuple as_tuple_of_arrays(object arrays, str name):
    if type(arrays) is not list and type(arrays) is not tuple:
        try:
            arrays = iter(arrays)
        except TypeError:
            raise TypeError(
                f"{name} must be a sequence of arrays, not {type(arrays).__name__}: pass a list"
            ) from None
    return tuple(arrays)


cdef Arrays describe_all(tuple arrays, str name, object stream, bint only_plain):
    cdef Arrays described = Arrays.__new__(Arrays)
    cdef Operand operand
    cdef size_t head = head_words(&operand), start, end = 0
    cdef int64_t* words
    cdef int a
    described.given, described.adopted = arrays, []
    described.starts.resize(len(arrays))
    described.words.resize(len(arrays) * (head + 4))
    for array in arrays:
        adopted = None
        if is_plain_tensor(<PyObject*>array) or not (
            is_plain_ndarray(array) or isinstance(array, NDBuffer)
        ):
            if described.reader is None and is_torch_tensor(array):
                described.reader = new_tensor_reader()
            if described.reader is not None:
                fetch_ahead(arrays, described.count)
                adopted = described.reader.read(&operand, array)
            if adopted is None and only_plain:
                return None
        if adopted is None:
            try:
                adopted = describe(&operand, array, name, stream)
            except Exception as error:
                named(error, name, f"{name}[{described.count}]")
                raise
        if adopted is not array:
            described.adopted.append(adopted)
        described.starts[described.count] = start = end
        end += head + 2 * operand.view.ndim
        if end > described.words.size():
            described.words.resize(2 * end)
        words = <int64_t*>memcpy(&described.words[start], &operand, head * sizeof(int64_t)) + head
        for a in range(operand.view.ndim):
            words[2 * a], words[2 * a + 1] = operand.view.shape[a], operand.view.strides[a]
        described.count += 1
    return described


# Spelling out each array's name beforehand would cost more than describing it.
cdef object named(object error, str name, str exact_name):
    if type(error) in (TypeError, ValueError, BufferError) and len(error.args) == 1:
        text = str(error)
        is_named = text.startswith(f"{name} ")
        error.args = (exact_name + (text[len(name):] if is_named else f": {text}"),)
    else:
        error.add_note(f"while reading {exact_name}")
    return error
