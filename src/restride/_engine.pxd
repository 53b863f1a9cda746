from restride._view cimport View


# Copies `src`, broadcast to the shape of `dst`, as if `src` had been read in full first.
# The caller has checked that the dtypes agree and that `dst` is writable. `dtype` is their
# numpy.dtype, or None if it is opaque. `resource` supplies scratch memory when the two overlap.
cdef int copy_views(
    View* dst, View* src, object dtype, object stream, object blocking, object resource,
    object logger
) except -1
