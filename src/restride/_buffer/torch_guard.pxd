from restride._buffer.buffer cimport NDBuffer


cdef NDBuffer from_torch(object tensor, str name)
