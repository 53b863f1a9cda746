"""`copy` and `explain`: from any kind of array to the engine's views."""

from cpython.buffer cimport PyBUF_STRIDES, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uintptr_t

from restride._engine cimport copy_views, explain_views
from restride._view cimport HOST, View

import numpy

cdef object ndarray = numpy.ndarray


cdef view_of(array, View* view):
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES)
    view.address = <uintptr_t>buffer.buf
    view.device = HOST
    view.ndim = buffer.ndim
    view.itemsize = buffer.itemsize
    for a in range(buffer.ndim):
        view.shape[a] = buffer.shape[a]
        view.strides[a] = buffer.strides[a]
    PyBuffer_Release(&buffer)


def copy(dst, src, *, stream=None, blocking=None):
    cdef View d, s
    view_of(dst, &d)
    view_of(src, &s)
    copy_views(&d, &s, dst.dtype, stream, blocking, None, None, dst)


def explain(dst, src):
    cdef View d, s
    view_of(dst, &d)
    view_of(src, &s)
    return explain_views(&d, &s, dst.dtype, dst)
