from libc.stdint cimport int64_t, uintptr_t

from restride._geometry cimport Draft, Geometry


cdef int read_device(object device_id) except -2

# Returns the owner of the new memory.
cdef object allocate(
    uintptr_t* address, int64_t size, int device, object stream, object resource, object logger
)

# The DLPack device type of what a memory resource supplies.
cdef int kind_from(object resource, int device) except -1

cdef uintptr_t read_pointer(object value, const Geometry* layout) except? 0
cdef tuple memory_range(const Geometry* layout, object address)
cdef int check_within(
    const Geometry* outer, object outer_address, const Geometry* layout, object address
) except -1

# Fills in a draft with byte strides from a NumPy array, and returns its dtype.
cdef object read_ndarray(Draft* draft, uintptr_t* address, bint* readonly, object array)

cdef object make_ndarray(
    object owner, uintptr_t address, const Geometry* layout, object dtype, bint readonly
)
cdef bint exports_readonly(object owner, uintptr_t address) except -1
