# Chooses a tile for include/tiles.cuh, and writes that kernel's arguments.

from libc.stdint cimport int64_t, uint32_t
from libc.stdlib cimport llabs
from libc.string cimport memcpy, memset

from restride._cpu._host_program cimport Loop
from restride._cuda.grid cimport put_index
from restride._engine.device_arguments cimport (
    Arguments, Units, bit_length, divide_up, kGeneralLoops, kGeneralThreads, kLinearNumbers,
    kSectorBytes, kTileBytes, put_axis, put_factors,
)
from restride._engine.simplify cimport Copy, Factor

cdef enum:
    WARP = 32
    UNITS_PER_THREAD = 16
    MAX_INNER_UNITS = 8
    TURNED_SIDE = 64


cdef struct Side:
    int axis  # -1 for a side of extent 1 that the copy lacks
    int extent, src_stride, dst_stride, pitch


# The sides come in the destination's order. `inner`, such as a pixel, leads in the source too.
cdef struct Tile:
    Side inner, first, second
    bint is_turned  # the source has `second` before `first`


cdef struct Linear:
    uint32_t terms[3]
    uint32_t step


cdef struct Sweep:
    uint32_t threads
    uint32_t reciprocals[2]
    uint32_t steps, rest
    Linear memory, shared, position


cdef inline Side whole_side(const Units* units, int axis) noexcept:
    if not 0 <= axis < units.rank:
        return Side(-1, 1, 0, 0, 0)
    cdef const Loop* loop = &units.axes[axis]
    return Side(axis, loop.extent, loop.src_stride, loop.dst_stride, 0)


# Of the axes from `start` on, the one with the least source stride but 0; or else `start`.
cdef inline int nearest_axis(const Units* units, int start) noexcept:
    cdef int a, found = start
    cdef int64_t stride, least = 0
    for a in range(start, units.rank):
        stride = llabs(units.axes[a].src_stride)
        if stride and (stride < least or not least):
            found, least = a, stride
    return found


cdef inline int cut(int whole, int most) noexcept:
    return whole if whole <= most else 1 << (bit_length(most) - 1)


# Shortens a cut so that the last tile overlaps its neighbour less.
cdef inline int even_out(int64_t whole, int extent, int granule) noexcept:
    cdef int64_t even = divide_up(whole, divide_up(whole, extent))
    return min(extent, divide_up(even, granule) * granule)


# Returns the tile's units.
cdef inline int choose_tile(const Units* units, Tile* tile) noexcept:
    cdef int unit = units.src_bytes
    cdef int lead = (
        units.rank > 2 and units.axes[0].extent <= MAX_INNER_UNITS and nearest_axis(units, 0) == 0
    )
    cdef int nearest = nearest_axis(units, lead)
    tile.is_turned = nearest != lead and units.axes[lead].src_stride != 0
    tile.inner = whole_side(units, lead - 1)
    cdef Side first = whole_side(units, lead)
    cdef Side second = whole_side(units, nearest if tile.is_turned else lead + 1)
    tile.first, tile.second = first, second

    cdef int room = min(<int>kGeneralThreads * UNITS_PER_THREAD, kTileBytes // unit)
    room //= tile.inner.extent
    tile.first.extent = cut(first.extent, TURNED_SIDE >> lead if tile.is_turned else room // 4)
    tile.second.extent = cut(second.extent, room // tile.first.extent)
    tile.first.extent = cut(first.extent, room // tile.second.extent)
    cdef int granule = min(kSectorBytes // unit, 16)
    tile.first.extent = even_out(first.extent, tile.first.extent, granule)
    tile.second.extent = even_out(second.extent, tile.second.extent, granule)

    # Shared memory has the source's order. An odd pitch spreads a column over the banks.
    cdef Side* along = &tile.second if tile.is_turned else &tile.first
    cdef Side* across = &tile.first if tile.is_turned else &tile.second
    cdef int word = max(4, unit)
    tile.inner.pitch = unit
    along.pitch = unit * tile.inner.extent
    across.pitch = along.pitch * along.extent
    if across.pitch >= 4 * word:
        across.pitch = (divide_up(across.pitch, word) | 1) * word
    return tile.inner.extent * tile.first.extent * tile.second.extent


cdef inline Linear linear(
    const uint32_t* threads, int stepped, uint32_t inner, uint32_t fast, uint32_t slow
) noexcept:
    cdef Linear found
    found.terms[:] = [inner, fast - threads[0] * inner, slow - threads[1] * fast]
    found.step = threads[stepped] * (fast if stepped == 1 else slow)
    return found


cdef inline Sweep sweep_of(Side inner, Side fast, Side slow, bint is_source, int most) noexcept:
    cdef uint32_t threads[3]
    threads[:] = [inner.extent, fast.extent, slow.extent]
    cdef int stepped = 2 if inner.extent * fast.extent <= most or fast.extent <= slow.extent else 1
    cdef uint32_t share = max(1, most // <int>(threads[0] * threads[3 - stepped]))
    cdef Sweep sweep
    cdef uint32_t length = threads[stepped]
    threads[stepped] = min(length, share // WARP * WARP if share > WARP else share)
    sweep.steps, sweep.rest = length // threads[stepped], length % threads[stepped]
    sweep.threads = threads[0] * threads[1] * threads[2]
    sweep.reciprocals[:] = [(1 << 16) // threads[0] + 1, (1 << 16) // (threads[0] * threads[1]) + 1]
    if is_source:
        sweep.memory = linear(threads, stepped, inner.src_stride, fast.src_stride, slow.src_stride)
    else:
        sweep.memory = linear(threads, stepped, inner.dst_stride, fast.dst_stride, slow.dst_stride)
    sweep.shared = linear(threads, stepped, inner.pitch, fast.pitch, slow.pitch)
    sweep.position = linear(threads, stepped, 0, stepped == 1, stepped == 2)
    return sweep


# With the factor's stride in place of the destination's.
cdef inline Side in_factor(Side side, const Factor* factor) noexcept:
    side.dst_stride = factor.strides[side.axis] if side.axis >= 0 else 0
    return side


# TileKernel::Arguments
cdef inline int put_tiles(
    const Copy* copy, const Units* units, const Tile* tile, Arguments* out
) except -1:
    cdef int count = tile.inner.extent * tile.first.extent * tile.second.extent
    cdef int most = max(2 * WARP, 1 << bit_length((count - 1) // UNITS_PER_THREAD))
    cdef Side along = tile.second if tile.is_turned else tile.first
    cdef Side across = tile.first if tile.is_turned else tile.second
    cdef Sweep sweeps[2]
    sweeps[0] = sweep_of(tile.inner, along, across, True, most)
    sweeps[1] = sweep_of(tile.inner, tile.first, tile.second, False, most)
    out.threads, out.blocks = max(sweeps[0].threads, sweeps[1].threads), 1

    cdef char* at = put_index(out.layout, units.src_bytes, False)
    cdef char* rank = <char*>memcpy(at, sweeps, sizeof(sweeps)) + sizeof(sweeps)
    cdef int a, step, loops = 0
    cdef int factor_axes[<int>kLinearNumbers + <int>kGeneralLoops]
    memset(factor_axes, 0, sizeof(factor_axes))
    at = rank + 4
    for a in range(tile.first.axis, units.rank):
        step = tile.second.extent if a == tile.second.axis else 1
        step = tile.first.extent if a == tile.first.axis else step
        if step < units.axes[a].extent:
            at = put_axis(at, &units.axes[a], step, False)
            out.blocks *= divide_up(units.axes[a].extent, step)
            factor_axes[<int>kLinearNumbers + loops] = a
            loops += 1
    put_index(rank, loops, False)
    put_factors(copy, factor_axes, <int>kLinearNumbers + loops, False, out)
    cdef int f
    for f in range(2):
        if copy.shape.rule.has_factor[f]:
            sweeps[1] = sweep_of(
                in_factor(tile.inner, &copy.factors[f]), in_factor(tile.first, &copy.factors[f]),
                in_factor(tile.second, &copy.factors[f]), False, most
            )
            memcpy(out.factors[f].strides, &sweeps[1].memory, sizeof(Linear))
    return 0
