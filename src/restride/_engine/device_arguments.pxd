# Writes the arguments of the GPU kernels for one copy. This is all that a new shape costs.

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from restride._base.rule cimport itemsize_of, working_type
from restride._base.view cimport HOST, Span, reach
from restride._cpu._host_program cimport Loop
from restride._cuda.grid cimport MAX_LOOP_BYTES, put_index, put_loop
from restride._engine.simplify cimport (
    Copy, Factor, Shape, converts, count_bytes, dst_span, src_itemsize, src_span,
)


cdef extern from "_cuda/include/limits.cuh" namespace "restride":
    enum:
        kPieceBytes, kSectorBytes, kFewLoops, kGeneralLoops, kManyLoops, kMaxFactorBytes
        kGeneralThreads, kUnitsPerThread, kTileBytes, kLinearNumbers


cdef enum:
    MAX_BOX_RANK = 16  # each axis at least doubles a box


# restride._plan.device_box.Units
cdef struct Units:
    int64_t src_bytes, dst_bytes, access_bytes
    int64_t count, rank
    bint is_wide  # offsets need 64 bits
    bint dst_is_aligned
    uint64_t factor_axes[2]
    Loop axes[kManyLoops]


# A Factor of include/items.cuh, with room for the most strides.
cdef struct FactorArgument:
    int64_t first, travels
    char values[kMaxFactorBytes]
    char strides[8 * (<int>MAX_BOX_RANK + <int>kManyLoops)]


# A launch. The driver takes from each buffer as much as the kernel's parameter needs.
cdef struct Arguments:
    unsigned blocks, threads
    char layout[8 * (<int>MAX_BOX_RANK * 2 + 7) + <int>kManyLoops * <int>MAX_LOOP_BYTES]
    FactorArgument factors[2]


cdef inline int64_t divide_up(int64_t value, int64_t divisor) noexcept:
    return (value + divisor - 1) // divisor


cdef inline uint64_t lowest_bit(uint64_t bits) noexcept:
    return bits & ~(bits - 1)


cdef inline int bit_length(uint64_t value) noexcept:
    cdef int length = 0
    while value >> length:
        length += 1
    return length


# A copy's unit is the widest access that its addresses and strides allow.
cdef inline int find_units(const Copy* copy, int64_t narrow_index, Units* units) except -1:
    cdef const Shape* shape = &copy.shape
    cdef uint64_t src_bits = kPieceBytes | src_itemsize(shape) | copy.src
    cdef uint64_t dst_bits = kPieceBytes | shape.itemsize | copy.dst
    cdef int64_t a, unit
    for a in range(shape.rank):
        src_bits |= shape.axes[a].src_stride
        dst_bits |= shape.axes[a].dst_stride
    units.rank = 0
    if converts(shape):
        units.src_bytes, units.dst_bytes = src_itemsize(shape), shape.itemsize
        units.access_bytes = lowest_bit(src_bits)
    else:
        unit = lowest_bit(src_bits | dst_bits)
        units.src_bytes = units.dst_bytes = units.access_bytes = unit
        if unit < shape.itemsize:
            units.axes[0], units.rank = Loop(shape.itemsize // unit, 1, unit, unit), 1
    if units.rank + shape.rank > kManyLoops:
        raise ValueError(f"no GPU holds an array of {count_bytes(shape)} bytes")
    memcpy(&units.axes[units.rank], shape.axes, shape.rank * sizeof(Loop))
    units.rank += shape.rank
    units.count = count_bytes(shape) // units.dst_bytes
    units.dst_is_aligned = dst_bits & (units.dst_bytes - 1) == 0

    cdef Span dst = dst_span(copy), src = src_span(copy), span
    cdef int64_t longest = max(dst.end - dst.start, src.end - src.start)
    cdef int f
    for f in range(2):
        units.factor_axes[f] = 0
        if shape.rule.has_factor[f]:
            span = factor_span(copy, f)
            longest = max(longest, <int64_t>(span.end - span.start))
            for a in range(shape.rank):
                units.factor_axes[f] |= <uint64_t>(copy.factors[f].strides[a] != 0) << a
    units.is_wide = longest > narrow_index
    return 0


cdef inline Span factor_span(const Copy* copy, int f) noexcept:
    cdef const Factor* factor = &copy.factors[f]
    cdef int size = itemsize_of(working_type(copy.shape.rule.src_type, copy.shape.rule.dst_type))
    cdef Span span = Span(factor.address, factor.address + size)
    cdef int64_t a
    for a in range(copy.shape.rank):
        reach(&span, copy.shape.axes[a].extent, factor.strides[a])
    return span


# Each factor gets its strides along `axes`, in that order.
cdef inline int put_factors(
    const Copy* copy, const int* axes, int count, bint is_wide, Arguments* out
) except -1:
    cdef FactorArgument* argument
    cdef Span span
    cdef char* at
    cdef int f, a
    for f in range(2):
        if not copy.shape.rule.has_factor[f]:
            continue
        argument = &out.factors[f]
        argument.first, argument.travels = copy.factors[f].address, copy.factors[f].device == HOST
        if argument.travels:
            span = factor_span(copy, f)
            if span.end - span.start > kMaxFactorBytes:
                raise SystemError("a scale or offset is too large to travel with a launch")
            memcpy(argument.values, <const char*>span.start, span.end - span.start)
            argument.first -= span.start
        at = argument.strides
        for a in range(count):
            at = put_index(at, copy.factors[f].strides[axes[a]], is_wide)
    return 0


cdef inline char* put_axis(char* at, const Loop* axis, int64_t step, bint is_wide) noexcept:
    return put_loop(at, axis.extent, step, axis.src_stride, axis.dst_stride, is_wide)


# GeneralKernel::Arguments
cdef inline int put_general(
    const Copy* copy, const Units* units, bint is_wide, Arguments* out
) except -1:
    cdef int64_t a, unit_bytes = units.src_bytes
    if converts(&copy.shape):
        unit_bytes = units.access_bytes < units.src_bytes or not units.dst_is_aligned
    cdef char* at = put_index(out.layout, units.count, is_wide)
    at = put_index(put_index(at, unit_bytes, is_wide), units.rank, is_wide)
    cdef int axes[kManyLoops]
    for a in range(units.rank):
        at = put_axis(at, &units.axes[a], 1, is_wide)
        axes[a] = a
    out.threads = kGeneralThreads
    out.blocks = divide_up(units.count, <int>kGeneralThreads * <int>kUnitsPerThread)
    return put_factors(copy, axes, units.rank, is_wide, out)
