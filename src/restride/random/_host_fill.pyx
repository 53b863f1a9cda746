# cython: binding=False, auto_pickle=False, cdivision=True
"""Runs a recipe on the CPU's threads, and gives up the GIL at most once a turn.

A dense destination is written in place. Any other is cut into tiles, each of which is made in C
order in scratch that fits a core's cache, and then copied.
"""

cimport cython
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy
from libcpp.atomic cimport atomic

from restride._api.handlers cimport handler_for
from restride._base.checked cimport magnitude
from restride._base.view cimport HOST, MAX_RANK, View
from restride._buffer.adopt cimport describe
from restride._cpu._host_program cimport MAX_BYTES_WITH_GIL, Walker, find_walker
from restride._engine.call cimport Operand
from restride._engine.check cimport check_destination
from restride._engine.simplify cimport Copy, simplify

from restride._api.settings import get_num_threads
from restride._cpu._host_program import run_tasks
from restride._cpu.machine import instruction_set
from restride.random import _host_code
from restride.random._checks import first_index

# The most that a thread takes at once. It repays waking one, and Ctrl-C still feels prompt.
BLOCKS_PER_TASK = 1 << 17
TILE_BYTES = 128 << 10
# A tile's rows, which are consecutive in C order, are long enough for a kernel's vector loop.
ROW_BYTES = 1024

cdef enum:
    MAX_BLOCK_BYTES = 16
    LINE_BYTES = 64

cdef const Walker* walker = find_walker(instruction_set())


# As `_host_code.kernel` reads it.
cdef struct Call:
    uint64_t seed, position
    char parameters[24]

ctypedef void (*Kernel)(const Call*, char* address, uint64_t first, int64_t count) noexcept nogil
ctypedef void (*Work)(Fill* const* shared, int64_t first, int64_t last) noexcept nogil


cdef struct Axis:
    int64_t extent, stride, index_step
    int64_t tile_extent, tile_stride


cdef struct Fill:
    Call call
    Kernel kernel
    char* address
    uint64_t start
    int64_t size, itemsize, per_block
    atomic[bint]* lacks_memory
    int rank
    Axis axes[MAX_RANK]  # The last axis comes first.
    int by_stride[MAX_RANK]
    int row_rank  # This many axes make up a tile's row.
    int64_t tile_bytes


@cython.final
cdef class Calls:
    """A generator's seed, and how many calls it has had. It has no lock to be left held."""

    cdef readonly uint64_t seed, position

    def __cinit__(self, uint64_t seed, uint64_t position):
        self.seed, self.position = seed, position

    cpdef uint64_t take_position(self) noexcept:
        cdef uint64_t position
        with cython.critical_section(self):
            position = self.position
            self.position = position + 1
        return position


def is_watched(array):
    """Whether its class, or a tracer, must see what is written to it."""
    return handler_for(array, None) is not None


def fill(Calls calls not None, recipe, bytes parameters not None, out, start):
    """Check `out`, an ndarray of the recipe's dtype, count the call, and write."""
    cdef Operand operand
    cdef Fill job
    cdef atomic[bint] lacks_memory
    cdef Fill* shared = &job
    cdef Work work = write_blocks
    cdef int64_t tasks, blocks_per_task = 1
    job.kernel = <Kernel><uintptr_t>_host_code.kernel(recipe)
    _kept = describe(&operand, out, "out", None)
    check_destination(&operand, "out")
    read_axes(&job, &operand.view)
    job.start = 0 if type(start) is int and not start else first_index(start, job.size, recipe)
    job.per_block = <int64_t>recipe.block_bytes // job.itemsize
    memcpy(job.call.parameters, <const char*>parameters, sizeof(job.call.parameters))
    job.call.seed, job.call.position = calls.seed, calls.take_position()
    if job.size == 0:
        return
    lacks_memory.store(False)
    job.lacks_memory = &lacks_memory

    cdef int64_t blocks = ceil_div(skipped_by(&job, job.start) + job.size, job.per_block)
    if job.rank == 0 or (job.rank == 1 and job.axes[0].stride == job.itemsize):
        tasks = blocks
    else:
        work, tasks = write_tiles, choose_tile(&job, ROW_BYTES, TILE_BYTES)
        blocks_per_task = ceil_div(blocks, tasks)
    if job.size * job.itemsize <= MAX_BYTES_WITH_GIL:
        work(&shared, 0, tasks)
    else:
        threads = min(get_num_threads(), ceil_div(blocks, BLOCKS_PER_TASK))
        longest = ceil_div(BLOCKS_PER_TASK, blocks_per_task)
        run_tasks(<uintptr_t>work, (<char*>&shared)[:sizeof(shared)], tasks, longest, threads)
    if lacks_memory.load():
        raise MemoryError(f"no room for {job.tile_bytes} bytes of scratch: out is partly filled")


cdef inline int64_t ceil_div(int64_t value, int64_t divisor) noexcept nogil:
    return (value + divisor - 1) // divisor


# How many elements of its block come before this one.
cdef inline int64_t skipped_by(const Fill* job, uint64_t index) noexcept nogil:
    return index & (job.per_block - 1)


# Unlike a copy's, these axes keep their order and direction, which the values follow.
cdef void read_axes(Fill* job, const View* view) noexcept:
    cdef Axis* last = NULL
    cdef int a
    job.address, job.itemsize, job.size, job.rank = <char*>view.address, view.itemsize, 1, 0
    for a in reversed(range(view.ndim)):
        if last != NULL and view.strides[a] == last.extent * last.stride:
            last.extent *= view.shape[a]
        elif view.shape[a] > 1:
            last = &job.axes[job.rank]
            last[0] = Axis(view.shape[a], view.strides[a], job.size, 1, 0)
            job.rank += 1
        job.size *= view.shape[a]


cdef void write_blocks(Fill* const* shared, int64_t first, int64_t last) noexcept nogil:
    cdef const Fill* job = shared[0]
    cdef uint64_t block = job.start // <uint64_t>job.per_block
    cdef int64_t skipped = skipped_by(job, job.start)
    cdef int64_t begin = first * job.per_block - skipped, end = last * job.per_block - skipped
    if begin < 0:
        write_part(job, block + first, begin)
        first, begin = first + 1, begin + job.per_block
    if end > job.size and first < last:
        last -= 1
        write_part(job, block + last, end - job.per_block)
    if first < last:
        job.kernel(&job.call, job.address + begin * job.itemsize, block + first, last - first)


# A block that begins at element `begin`, and reaches past an end of the destination.
cdef void write_part(const Fill* job, uint64_t block, int64_t begin) noexcept nogil:
    cdef char whole[MAX_BLOCK_BYTES]
    cdef int64_t low = max(begin, 0), high = min(begin + job.per_block, job.size)
    cdef int64_t itemsize = job.itemsize
    job.kernel(&job.call, whole, block, 1)
    memcpy(job.address + low * itemsize, whole + (low - begin) * itemsize, (high - low) * itemsize)


# A tile gets its rows, and then grows along the smallest strides. Returns the number of tiles.
cdef int64_t choose_tile(Fill* job, int64_t row_bytes, int64_t tile_bytes) noexcept:
    cdef Axis* axis
    cdef int64_t nbytes = job.itemsize, tiles = 1
    cdef int a, place
    for a in range(job.rank):
        axis = &job.axes[a]
        axis.tile_extent = min(axis.extent, ceil_div(row_bytes, nbytes))
        nbytes *= axis.tile_extent
        place, step = a, magnitude(axis.stride)
        while place and magnitude(job.axes[job.by_stride[place - 1]].stride) > step:
            job.by_stride[place] = job.by_stride[place - 1]
            place -= 1
        job.by_stride[place] = a
    for a in job.by_stride[:job.rank]:
        axis = &job.axes[a]
        nbytes //= axis.tile_extent
        axis.tile_extent = min(axis.extent, max(axis.tile_extent, tile_bytes // nbytes))
        nbytes *= axis.tile_extent
        tiles *= ceil_div(axis.extent, axis.tile_extent)

    job.row_rank, job.tile_bytes = 0, job.itemsize
    for a in range(job.rank):
        axis = &job.axes[a]
        axis.tile_stride = job.tile_bytes
        job.tile_bytes *= axis.tile_extent
        if job.row_rank == 0 and (axis.tile_extent < axis.extent or a == job.rank - 1):
            job.row_rank = a + 1
            # Room for the blocks that reach past a row's ends.
            job.tile_bytes = ceil_div(job.tile_bytes + 2 * MAX_BLOCK_BYTES, LINE_BYTES) * LINE_BYTES
    return tiles


cdef void write_tiles(Fill* const* shared, int64_t first, int64_t last) noexcept nogil:
    cdef const Fill* job = shared[0]
    cdef char* memory = <char*>malloc(job.tile_bytes + 2 * LINE_BYTES)
    cdef int64_t tile
    if memory == NULL:
        job.lacks_memory.store(True)
        return
    for tile in range(first, last):
        write_tile(job, tile, memory + 2 * LINE_BYTES - <uintptr_t>memory % LINE_BYTES)
    free(memory)


cdef void write_tile(const Fill* job, int64_t tile, char* scratch) noexcept nogil:
    cdef View dst, src
    cdef Copy copy
    cdef const Axis* axis
    cdef uint64_t index = job.start
    cdef int64_t count, origin
    cdef int a, n
    dst.address, src.address = <uintptr_t>job.address, <uintptr_t>scratch
    dst.device = src.device = HOST
    dst.ndim = src.ndim = job.rank
    dst.itemsize = src.itemsize = job.itemsize
    for n in range(job.rank):
        a = job.by_stride[n]
        axis = &job.axes[a]
        count = ceil_div(axis.extent, axis.tile_extent)
        tile, origin = tile // count, tile % count * axis.tile_extent
        dst.address += origin * axis.stride
        index += origin * axis.index_step
        dst.shape[a] = src.shape[a] = min(axis.tile_extent, axis.extent - origin)
        dst.strides[a], src.strides[a] = axis.stride, axis.tile_stride
    write_rows(job, src.shape, job.rank - 1, index, scratch)
    simplify(&dst, &src, &copy)
    walker.copy_nest(
        copy.shape.axes, copy.shape.rank, copy.shape.itemsize, <char*>copy.dst, <char*>copy.src
    )


# The part of a tile that the axes up to `a` span.
cdef void write_rows(
    const Fill* job, const int64_t* shape, int a, uint64_t index, char* scratch
) noexcept nogil:
    cdef const Axis* axis = &job.axes[a]
    cdef int64_t n, skipped = skipped_by(job, index)
    if a < job.row_rank:
        n = ceil_div(skipped + shape[a] * axis.index_step, job.per_block)
        job.kernel(&job.call, scratch - skipped * job.itemsize, index // <uint64_t>job.per_block, n)
        return
    for n in range(shape[a]):
        write_rows(job, shape, a - 1, index + n * axis.index_step, scratch + n * axis.tile_stride)
