from libc.stdint cimport uintptr_t

from restride._layout cimport StridedLayout
from restride._view cimport View


cdef class NDBuffer:
    cdef StridedLayout _layout  # None only in an object made by a bare __new__
    cdef object _dtype  # a numpy.dtype, or the name of an opaque type
    cdef object _owner
    cdef NDBuffer _base  # None unless this is a view
    cdef uintptr_t _address  # of element (0, ..., 0)
    cdef int _device  # HOST or a CUDA ordinal
    cdef bint _readonly

    cdef int to_view(self, View* view) except -1


# Makes a buffer, checking nothing: `dtype` must be resolved and of the layout's itemsize.
cdef NDBuffer wrap(
    StridedLayout layout, object dtype, object owner, uintptr_t address, int device, bint readonly
)

# Raises unless the dtypes agree and every element of `dst` can be written.
cdef int check_assignable(NDBuffer dst, NDBuffer src) except -1
