from libc.stdint cimport uintptr_t


cdef class Launch:
    cdef object kernel
    cdef void* function
    cdef unsigned blocks, threads
    cdef bytes arguments


cdef class Queue:
    cdef object stream
    cdef void* handle
    cdef void* context

    cdef int launch(self, Launch launch, uintptr_t dst, uintptr_t src) except -1
    cdef int copy_bytes(self, uintptr_t dst, uintptr_t src, size_t size) except -1
    cdef int wait(self) except -1
