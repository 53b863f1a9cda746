from libc.stdint cimport int64_t, uintptr_t

from restride._geometry cimport Draft, Geometry


cdef int read_device(object device_id) except -2

# Returns the owner of the new memory.
cdef object allocate(
    uintptr_t* address, int64_t size, int device, object stream, object resource, object logger
)

# Fills in a draft with byte strides from a NumPy array, and returns its dtype.
cdef object read_ndarray(Draft* draft, uintptr_t* address, bint* readonly, object array)

cdef object make_ndarray(
    object owner, uintptr_t address, const Geometry* layout, object dtype, bint readonly
)
cdef bint exports_readonly(object owner, uintptr_t address) except -1
