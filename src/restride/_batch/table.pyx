# cython: auto_pickle=False, cdivision=True
"""Writes the table of `_cuda/include/batch_table.cuh`, and picks the worker for each group."""

cimport cython
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy

from restride._base.rule cimport itemsize_of, working_type
from restride._base.view cimport Span
from restride._batch.groups cimport (
    GroupAxis, Side, Sketch, choose_tiling, count_parts, count_tiles, group_bytes, group_converts,
    group_items, is_listed, itemsize_on, kDst, kMaxGroupAxes, kSides, kSrc, kUnlisted, side_span,
    sketch_group, spacing, tile_of,
)
from restride._engine.conversion cimport rule_to_python

from restride._cuda import batch_kernels


cdef extern from "_cuda/include/batch_table.cuh" namespace "restride::batch" nogil:
    enum:
        kUnitsPerThread
        kDensePiecesPerThread
        kDenseCode

    struct Axis:
        int64_t strides[4]
        uint32_t extent, multiplier, shift, whole

    struct Entry:
        uint64_t addresses[6]
        uint32_t units, tile_run_multiplier
        unsigned short worker, tile_run
        unsigned char rank, listed, tile_row_shift, in_table


cdef enum:
    PIECE_BYTES = 16
    SECTOR_BYTES = 32
    WORD_BYTES = 4
    MAX_PACK = 4
    # Units are numbered below 2**31.
    MAX_GROUP_BYTES = 1 << 30
    # A longer item is worth separate groups for the bytes before and after its whole pieces.
    MIN_SPLIT_BYTES = 1024
    # A smaller transpose would leave most of a tile empty.
    MIN_TRANSPOSED_BYTES = 2048
    TILE_BYTES = 16384
    # The code of a plain worker is as in batch_kernels.plain_worker.
    TRANSPOSES = 32
    FIRST_CONVERTER = 64


@cython.final
cdef class Table:
    def __cinit__(self, int device, size_t groups):
        self.device = device
        self.converters = {}
        self.headings.reserve(groups)
        self.words.reserve(groups * (sizeof(Entry) + sizeof(Heading)) // 8 + 2)

    cdef int add(self, const Group* given) except -1:
        if is_dense(given) and given.devices[<int>kSrc] == self.device:
            return add_dense(self, given)
        cdef Group moved = with_constants(self, given)
        cdef const Group* group = &moved
        if group_bytes(group) <= MAX_GROUP_BYTES:
            return add_in_pieces(self, group)
        cdef int64_t tiling[kMaxGroupAxes + 1]
        cdef GroupAxis axes[kMaxGroupAxes]
        cdef Group tile
        cdef int64_t number
        choose_tiling(group, kSrc, TILE_BYTES, MAX_GROUP_BYTES, tiling)
        for number in range(count_tiles(group[0], tiling)):
            tile = tile_of(group[0], tiling, number, axes)
            add_in_pieces(self, &tile)
        return 0

    cdef uint32_t close(self) except? 0:
        return embed(self, self.headings.data(), self.headings.size() * sizeof(Heading)) // 8

    cdef object program(self):
        return batch_kernels.program_for(self.plain_workers, tuple(self.converters))


# Returns the place in bytes, which is as well aligned as the original.
cdef uint64_t embed(Table table, const void* data, size_t size) except? 0:
    cdef size_t place = table.words.size() * 8
    place += (<uintptr_t>data - place) % <size_t>PIECE_BYTES
    table.words.resize((place + size + 7) // 8)
    memcpy(<char*>table.words.data() + place, data, size)
    return place


# The origins of the sides that have moved into the table count from its start.
cdef Group with_constants(Table table, const Group* group) except *:
    cdef Group moved = group[0]
    cdef Span span
    cdef int side
    for side in range(<int>kSrc, <int>kSides):
        if group.origins[side] and group.devices[side] != table.device:
            span = side_span(group, <Side>side, group.itemsize if side == kSrc else itemsize_of(
                working_type(group.rule.src_type, group.rule.dst_type)
            ))
            moved.origins[side] += embed(table, <void*>span.start, span.end - span.start)
            moved.origins[side] -= span.start
    return moved


cdef inline int64_t lowest_bit(uint64_t bits) noexcept:
    return bits & ~(bits - 1)


cdef inline int log2(uint64_t number) noexcept:
    cdef int shift = 0
    while number >> shift > 1:
        shift += 1
    return shift


# What steps along an axis can add to a side's address, all OR-ed together.
cdef uint64_t step_bits(const Group* group, int a, Side side) noexcept:
    cdef uint64_t bits = 0
    cdef int64_t i
    if spacing(group[0], a, side) != <uint64_t>-1 or group.lists_on_device:
        return group.axes[a].strides[<int>side]
    for i in range(group.axes[a].extent):
        bits |= group.lists[<int>side][i]
    return bits


# Likewise, for all axes but those in the mask.
cdef uint64_t stride_bits(const Group* group, Side side, uint64_t skipped) noexcept:
    cdef uint64_t bits = 0
    cdef int a
    for a in range(group.rank):
        if not skipped >> a & 1:
            bits |= step_bits(group, a, side)
    return bits


cdef inline uint64_t address_bits(const Group* group, Side side, uint64_t skipped) noexcept:
    return group.origins[<int>side] | stride_bits(group, side, skipped)


cdef inline bint is_dense(const Group* group) noexcept:
    return (
        group.rank == 0 and group.itemsize <= MAX_GROUP_BYTES and not group_converts(group[0])
        and (group.origins[<int>kDst] - group.origins[<int>kSrc]) % PIECE_BYTES == 0
    )


cdef inline int add_dense(Table table, const Group* group) except -1:
    cdef int64_t block_bytes = <int>kThreads * <int>kDensePiecesPerThread * PIECE_BYTES
    cdef Entry* entry = new_entry(table, 0, count_parts(group.itemsize, block_bytes))
    entry.addresses[<int>kDst] = group.origins[<int>kDst]
    entry.addresses[<int>kSrc] = group.origins[<int>kSrc]
    entry.worker, entry.units = kDenseCode, group.itemsize
    table.plain_workers |= <uint64_t>1 << <int>kDenseCode
    return 0


cdef int add_in_pieces(Table table, const Group* group) except -1:
    if group_converts(group[0]):
        return add_conversion(table, group)
    if group.itemsize < MIN_SPLIT_BYTES or stride_bits(group, kDst, 0) % PIECE_BYTES:
        return add_copy(table, group)
    cdef Group part = group[0]
    cdef int64_t head = -group.origins[<int>kDst] % <uintptr_t>PIECE_BYTES
    cdef int64_t tail = (group.itemsize - head) % PIECE_BYTES
    cdef int64_t size
    cdef int64_t sizes[3]
    sizes[:] = [head, group.itemsize - head - tail, tail]
    for size in sizes:
        if size:
            part.itemsize = size
            add_copy(table, &part)
            part.origins[<int>kDst] += size
            part.origins[<int>kSrc] += size
    return 0


cdef int add_copy(Table table, const Group* group) except -1:
    cdef int a
    cdef int64_t unit = lowest_bit(
        PIECE_BYTES | group.itemsize | address_bits(group, kDst, 0) | address_bits(group, kSrc, 0)
    )
    if unit == group.itemsize and (a := find_row_axis(group)):
        return add_transpose(table, group, a)
    cdef Sketch sketch
    cdef Group* units = sketch_group(&sketch, group)
    if unit < group.itemsize:
        for a in range(group.rank):
            units.axes[a + 1] = group.axes[a]
        units.axes[0].extent = group.itemsize // unit
        units.axes[0].strides[:] = [unit, unit, 0, 0]
        units.itemsize = unit
        units.rank += 1
        units.listed += group.listed != kUnlisted
    cdef int pack = pack_items(units)
    return add_units(table, units, plain_code(table, 0, unit, pack))


cdef inline int plain_code(Table table, int kind, int64_t itemsize, int pack) noexcept:
    cdef int code = kind + 4 * log2(itemsize) + log2(pack)
    table.plain_workers |= <uint64_t>1 << code
    return code


# How many items go into one store. The first axis is changed to count such packs.
cdef int pack_items(Group* group) noexcept:
    cdef int side, pack = min(<int64_t>MAX_PACK, PIECE_BYTES // group.itemsize)
    cdef GroupAxis* axis = group.axes
    if (
        group.rank == 0 or group.listed == 0 or axis.strides[<int>kDst] != group.itemsize
        or axis.extent % pack or address_bits(group, kDst, 1) % (pack * group.itemsize)
    ):
        return 1
    axis.extent //= pack
    for side in range(<int>kSides):
        axis.strides[side] *= pack
    return pack


cdef int add_conversion(Table table, const Group* group) except -1:
    cdef Sketch sketch
    cdef Group* units = sketch_group(&sketch, group)
    cdef bint is_aligned = not (
        address_bits(group, kDst, 0) % group.itemsize
        or address_bits(group, kSrc, 0) % itemsize_on(group[0], kSrc)
    )
    key = rule_to_python(group.rule), pack_items(units) if is_aligned else 1, is_aligned
    code = table.converters.setdefault(key, FIRST_CONVERTER + len(table.converters))
    return add_units(table, units, code)


cdef int add_units(Table table, const Group* group, int worker) except -1:
    cdef int64_t units = group_items(group[0])
    cdef int64_t blocks = count_parts(units, <int>kThreads * <int>kUnitsPerThread)
    add_entry(table, group, worker, blocks).units = units
    return 0


# The axis along which a transposing worker would read, or 0 if gathering does as well.
cdef int find_row_axis(const Group* group) noexcept:
    cdef int a, best = 0
    cdef uint64_t nearest = SECTOR_BYTES
    if group.rank < 2 or not (
        is_listed(group[0], 0, kSrc) or spacing(group[0], 0, kSrc) >= SECTOR_BYTES
    ):
        return 0
    for a in range(1, group.rank):
        if 0 < spacing(group[0], a, kSrc) < nearest and not is_listed(group[0], a, kSrc):
            best, nearest = a, spacing(group[0], a, kSrc)
    cdef int64_t row_bytes = group.axes[best].extent * group.itemsize
    if row_bytes < SECTOR_BYTES or row_bytes * group.axes[0].extent < MIN_TRANSPOSED_BYTES:
        return 0
    return best if group.axes[0].extent > 1 else 0


cdef int add_transpose(Table table, const Group* whole, int row_axis) except -1:
    cdef Sketch sketch
    cdef Group* group = sketch_group(&sketch, whole)
    group.axes[1], group.axes[row_axis] = whole.axes[row_axis], whole.axes[1]
    if whole.listed == 1 or whole.listed == row_axis:
        group.listed = 1 + row_axis - whole.listed
    cdef int64_t itemsize = group.itemsize, run = group.axes[0].extent, row = group.axes[1].extent
    cdef int64_t longest_run = 128 if itemsize == 1 else 64 if itemsize <= WORD_BYTES else 32
    cdef int pack = WORD_BYTES // itemsize if fits_words(group, longest_run) else 1
    cdef int64_t words = TILE_BYTES // max(<int64_t>WORD_BYTES, itemsize)
    cdef int shift = min(
        log2(words // min(run, longest_run)), log2(2 * (row // pack) - 1), log2(kThreads)
    )
    shift = max(shift, 3)
    cdef int64_t tile_run = min(run, words >> shift)
    group.axes[0].extent = count_parts(run, tile_run)
    group.axes[1].extent = count_parts(row, pack << shift)
    cdef Entry* entry = add_entry(
        table, whole, plain_code(table, TRANSPOSES, itemsize, pack), group_items(group[0])
    )
    entry.listed, entry.tile_run, entry.tile_row_shift = group.listed, tile_run, shift
    entry.tile_run_multiplier = count_parts(<int64_t>1 << 32, tile_run)
    cdef Axis* axes = <Axis*>(entry + 1)
    put_axes(axes, group)
    axes[0].whole, axes[1].whole = run, row
    return 0


# Whether a transpose can move several items in each aligned word, on both sides.
cdef bint fits_words(const Group* group, int64_t longest_run) noexcept:
    cdef const GroupAxis* run = &group.axes[0]
    cdef const GroupAxis* row = &group.axes[1]
    cdef int64_t itemsize = group.itemsize
    if (
        itemsize >= WORD_BYTES or row.strides[<int>kSrc] != itemsize
        or run.strides[<int>kDst] != itemsize or is_listed(group[0], 0, kDst)
        or (row.extent * itemsize | address_bits(group, kSrc, 2) | address_bits(group, kDst, 3))
        % WORD_BYTES
    ):
        return False
    if (run.extent * itemsize | step_bits(group, 1, kDst)) % WORD_BYTES == 0:
        return True
    return (
        run.extent <= longest_run and row.strides[<int>kDst] == run.extent * itemsize
        and not is_listed(group[0], 1, kDst)
    )


# All zeros. The result is valid until the table next grows.
cdef inline Entry* new_entry(Table table, int rank, int64_t blocks) except NULL:
    cdef size_t place = table.words.size()
    table.words.resize(place + (sizeof(Entry) + rank * sizeof(Axis)) // 8)
    table.headings.push_back(Heading(table.blocks, place))
    table.blocks += blocks
    return <Entry*>&table.words[place]


cdef Entry* add_entry(Table table, const Group* group, int worker, int64_t blocks) except NULL:
    cdef uint64_t lists[2]
    cdef int side, in_table = 0
    for side in range(2):
        lists[side] = <uintptr_t>group.lists[side]
        if group.lists[side] != NULL and not group.lists_on_device:
            lists[side] = embed(
                table, group.lists[side], group.axes[group.listed].extent * sizeof(int64_t)
            )
            in_table |= 1 << <int>kSides + side
    cdef Entry* entry = new_entry(table, group.rank, blocks)
    for side in range(<int>kSides):
        entry.addresses[side] = group.origins[side]
        in_table |= (group.devices[side] != table.device) << side
    entry.addresses[<int>kSides], entry.addresses[<int>kSides + 1] = lists[0], lists[1]
    entry.worker, entry.rank, entry.listed = worker, group.rank, group.listed
    entry.in_table = in_table
    put_axes(<Axis*>(entry + 1), group)
    return entry


cdef void put_axes(Axis* axes, const Group* group) noexcept:
    cdef int a
    for a in range(group.rank):
        memcpy(axes[a].strides, group.axes[a].strides, sizeof(axes[a].strides))
        axes[a].extent = group.axes[a].extent
        reciprocal(axes[a].extent, &axes[a].multiplier, &axes[a].shift)


cdef inline void reciprocal(uint64_t divisor, uint32_t* multiplier, uint32_t* shift) noexcept:
    shift[0] = log2(2 * divisor - 1)
    multiplier[0] = (((<uint64_t>1 << shift[0]) - divisor) << 32) // divisor + 1
