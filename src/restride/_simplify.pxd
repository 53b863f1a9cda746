# Reduces two views to the fewest axes that describe the same copy. It is compiled, unlike the rest
# of planning, because every call needs it: its result is the key of the plan cache.

from libc.stdint cimport int64_t, uintptr_t

from restride._host_program cimport Loop
from restride._view cimport MAX_RANK, View


# restride._plan.axes.Problem, and what else a plan depends on. It has no padding, so that its
# bytes can serve as a key.
cdef struct Shape:
    int64_t device
    int64_t dst_misalignment, src_misalignment
    int64_t itemsize
    int64_t rank
    Loop axes[MAX_RANK]


cdef struct Copy:
    uintptr_t dst, src
    Shape shape


cdef struct Span:
    uintptr_t start, end


# The views have one shape, which is not empty.
cdef inline void simplify(const View* dst, const View* src, Copy* copy) noexcept:
    copy.dst = dst.address
    copy.src = src.address
    copy.shape.device = dst.device
    copy.shape.dst_misalignment = copy.shape.src_misalignment = 0
    copy.shape.itemsize = dst.itemsize
    copy.shape.rank = 0
    cdef int a
    for a in range(dst.ndim - 1, -1, -1):
        if dst.shape[a] > 1:
            _insert(copy, Loop(dst.shape[a], 1, src.strides[a], dst.strides[a]))
    _merge(&copy.shape)


cdef inline void _insert(Copy* copy, Loop axis) noexcept:
    if axis.dst_stride < 0:
        copy.dst += (axis.extent - 1) * axis.dst_stride
        copy.src += (axis.extent - 1) * axis.src_stride
        axis.dst_stride = -axis.dst_stride
        axis.src_stride = -axis.src_stride
    cdef Loop* axes = copy.shape.axes
    cdef int64_t place = copy.shape.rank
    while place > 0 and axes[place - 1].dst_stride > axis.dst_stride:
        axes[place] = axes[place - 1]
        place -= 1
    axes[place] = axis
    copy.shape.rank += 1


cdef inline void _merge(Shape* shape) noexcept:
    cdef int64_t a, kept = 0
    cdef Loop axis
    for a in range(shape.rank):
        axis = shape.axes[a]
        if kept == 0 and axis.src_stride == axis.dst_stride == shape.itemsize:
            shape.itemsize *= axis.extent
        elif kept > 0 and _continues(axis, shape.axes[kept - 1]):
            shape.axes[kept - 1].extent *= axis.extent
        else:
            shape.axes[kept] = axis
            kept += 1
    shape.rank = kept


cdef inline bint _continues(Loop slow, Loop fast) noexcept:
    return (
        slow.dst_stride == fast.extent * fast.dst_stride
        and slow.src_stride == fast.extent * fast.src_stride
    )


cdef inline int64_t count_items(const Shape* shape) noexcept:
    cdef int64_t a, items = 1
    for a in range(shape.rank):
        items *= shape.axes[a].extent
    return items


# True if each axis steps past all that the faster ones reach, so no two items share a byte.
cdef inline bint dst_is_nested(const Shape* shape) noexcept:
    cdef int64_t a, reach = shape.itemsize
    for a in range(shape.rank):
        if shape.axes[a].dst_stride < reach:
            return False
        reach += (shape.axes[a].extent - 1) * shape.axes[a].dst_stride
    return True


cdef inline bint spans_meet(const Copy* copy) noexcept:
    cdef Span dst = Span(copy.dst, copy.dst + copy.shape.itemsize)
    cdef Span src = Span(copy.src, copy.src + copy.shape.itemsize)
    cdef int64_t a
    cdef Loop axis
    for a in range(copy.shape.rank):
        axis = copy.shape.axes[a]
        dst.end += (axis.extent - 1) * axis.dst_stride
        if axis.src_stride < 0:
            src.start += (axis.extent - 1) * axis.src_stride
        else:
            src.end += (axis.extent - 1) * axis.src_stride
    return dst.start < src.end and src.start < dst.end


cdef inline bint copies_onto_itself(const Copy* copy) noexcept:
    cdef int64_t a
    for a in range(copy.shape.rank):
        if copy.shape.axes[a].src_stride != copy.shape.axes[a].dst_stride:
            return False
    return copy.dst == copy.src
