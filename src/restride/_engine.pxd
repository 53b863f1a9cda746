from restride._view cimport View


# Copies `src`, broadcast to the shape of `dst`, as if `src` had been read in full first. `src` may
# be altered. The caller has checked that the dtypes agree and that `dst` is writable.
#
# `dtype` is their numpy.dtype, or None if it is opaque. `resource` supplies scratch memory when the
# two overlap. `owner` is the object that holds the destination's memory.
cdef int copy_views(
    View* dst, View* src, object dtype, object stream, object blocking, object device_resource,
    object logger, object owner=*, object src_owner=*, object host_resource=*
) except -1

# What copy_views would do, as a restride._plan.explanation.Explanation.
cdef object explain_views(View* dst, View* src, object dtype, object owner)
