# cython: binding=False, auto_pickle=False
"""Chooses how a copy crosses the bus: in which chunks, and through which staging memory."""

from restride._base.view cimport HOST, Span
from restride._cuda.launch cimport PAGEABLE, PINNED, HostMemory, Queue
from restride._engine.conversion cimport simplify_either
from restride._engine.device_plans cimport plan_on_device
from restride._engine.host_conversions cimport plan_either_on_host
from restride._engine.plans cimport PlanCache, one_step
from restride._engine.simplify cimport (
    Shape, clear_rule, count_items, drop_repeats, dst_span, lay_out_like, src_span, to_key,
    to_problem,
)

cdef enum:
    # From this size on, a download would leave the cache before it is used.
    UNCACHED_BYTES = 32 << 20
    MAX_LISTED_CHUNKS = 64

cdef list current = [None]


cdef PlanCache plan_cache():
    if current[0] is None:
        from restride._plan.transfer import TransferTuning
        set_transfer_tuning(TransferTuning())
    return <PlanCache>current[0]


def transfer_tuning():
    return plan_cache().tuning


def set_transfer_tuning(new):
    current[0] = PlanCache(new)


cdef class Route(Plan):
    cdef int choose(self, const Copy* copy, Options options) except -1:
        self.tuning = tuning = plan_cache().tuning
        self.is_upload = copy.src_device == HOST
        self.device = max(copy.shape.device, copy.src_device)
        if converts(&copy.shape):
            self.converts_on_host = copy.converts_on == HOST
            self.converts_on_device = not self.converts_on_host
        cdef int64_t nbytes = count_items(&copy.shape) * crossing_itemsize(copy)
        kind = classify(options, self.device, src_span(copy) if self.is_upload else dst_span(copy))
        self.is_pinned = kind == PINNED
        # The bus reads its source later, when a caller who has not waited may have changed it.
        cdef bint unstaged = (options.waits or not self.is_upload) and (
            self.is_pinned or (kind == PAGEABLE and nbytes <= <int64_t>tuning.unstaged_bytes)
        )
        unstaged = unstaged and not self.converts_on_host
        cdef bint is_long = nbytes > MAX_QUEUED_CHUNKS * <int64_t>tuning.max_chunk_bytes
        cdef bint is_dense = copy.shape.rank == 0 and not self.converts_on_device
        if unstaged and is_dense and not (is_long and options.waits):
            self.is_direct = self.in_place = True
            return 0

        cdef View dst, src
        cdef Conversion conversion
        select(copy, None, &dst, &src, &conversion)
        cdef View* crossing = &src if self.is_upload else &dst
        cdef View block
        shape_block(self, copy, crossing, &block)
        self.chunk_bytes = nbytes = lay_out_like(&block, crossing)
        cdef bint is_short = nbytes <= <int64_t>tuning.short_bytes
        self.in_place = unstaged and (self.is_pinned or not is_short) and is_block(crossing, &block)
        self.permutes_on_host = is_short and not self.in_place
        self.skips_cache = not is_short if self.is_upload else nbytes >= UNCACHED_BYTES
        return 0 if is_short else self.cut_up(copy)

    cdef int cut_up(self, const Copy* copy) except -1:
        cdef PlanCache cache = plan_cache()
        self.tuning = cache.tuning
        key = to_key(&copy.shape), self.is_upload, self.in_place, converts_first(copy)
        if (cached := cache.find(key)) is None:
            from restride._plan.transfer import plan_transfer
            cut = plan_transfer(
                to_problem(&copy.shape)._replace(itemsize=crossing_itemsize(copy)), self.is_upload,
                self.in_place, self.tuning, self.converts_on_host
            )
            listed = tuple(cut.chunks()) if cut.chunk_count <= MAX_LISTED_CHUNKS else None
            cached = cache.keep(key, (cut, listed))
        self.cut, listed = cached
        self.chunks = self.cut.chunks() if listed is None else listed
        self.chunk_bytes = self.cut.chunk_bytes
        return 0

    cdef int find_legs(self, const Copy* copy, chunk, Legs* legs) except -1:
        cdef View dst, src
        cdef Conversion conversion
        select(copy, chunk, &dst, &src, &conversion)
        cdef View* host = &src if self.is_upload else &dst
        cdef View* device = &dst if self.is_upload else &src
        cdef View block
        shape_block(self, copy, host, &block)
        legs.size = lay_out_like(&block, device if self.permutes_on_host else host)
        relate(
            &legs.host, host, &block, not self.in_place, not self.is_upload,
            &conversion if self.converts_on_host else NULL
        )
        relate(
            &legs.device, device, &block, self.converts_on_device or not is_block(device, &block),
            self.is_upload, &conversion if self.converts_on_device else NULL
        )
        legs.host.copy.shape.skips_cache = self.skips_cache
        return 0

    cdef list steps(self, const Copy* copy, Options options):
        cdef Legs legs
        cdef Shape block
        cdef list on_host = [], on_device = []
        self.find_legs(copy, None if self.cut is None else next(self.cut.chunks()), &legs)
        if legs.host.is_staged:
            on_host = plan_either_on_host(&legs.host.copy).steps(&legs.host.copy, options)
        if legs.device.is_staged:
            on_device = plan_on_device(&legs.device.copy).steps(&legs.device.copy, options)
        block.device, block.itemsize, block.rank = self.device, legs.size, 0
        clear_rule(&block)
        if self.is_upload:
            return on_host + one_step("upload", &block, self.cut) + on_device
        return on_device + one_step("download", &block, self.cut) + on_host


# Repeats of the host's array stay behind, unless a conversion there may make them differ.
cdef void shape_block(Route route, const Copy* copy, View* host, View* block) noexcept:
    if not route.converts_on_host:
        drop_repeats(host)
    block[0] = host[0]
    if converts(&copy.shape):
        block.itemsize = crossing_itemsize(copy)


cdef void relate(
    Leg* leg, const View* array, View* block, bint is_staged, bint to_array,
    const Conversion* conversion
) noexcept:
    leg.is_staged, leg.to_array = is_staged, to_array
    leg.block = 0 if is_staged else array.address - block.address
    block.device = array.device
    if is_staged and to_array:
        simplify_either(array, block, conversion, &leg.copy)
    elif is_staged:
        simplify_either(block, array, conversion, &leg.copy)


cdef HostMemory classify(Options options, int device, Span span) except HostMemory.UNKNOWN:
    if options.queue is not None:
        return options.queue.classify(span)
    try:
        return Queue(device, 0).classify(span)
    except RuntimeError:
        return PAGEABLE  # A copy can be explained where there is no driver.


# Whether the array lies exactly as the block does.
cdef bint is_block(const View* array, const View* block) noexcept:
    cdef int a
    for a in range(array.ndim):
        if array.shape[a] > 1 and array.strides[a] != block.strides[a]:
            return False
    return True


# The views have the axes of a TransferPlan.
cdef int select(const Copy* copy, chunk, View* dst, View* src, Conversion* conversion) except -1:
    cdef int a, k
    cdef View* factor
    cdef int64_t dst_offset = 0, src_offset = 0
    cdef tuple extents, starts = None
    dst.device, src.device = copy.shape.device, copy.src_device
    dst.ndim = src.ndim = copy.shape.rank + 1
    dst.itemsize = src.itemsize = dst.strides[0] = src.strides[0] = 1
    dst.shape[0] = src.shape[0] = copy.shape.itemsize
    for a in range(copy.shape.rank):
        dst.shape[a + 1] = src.shape[a + 1] = copy.shape.axes[a].extent
        dst.strides[a + 1] = copy.shape.axes[a].dst_stride
        src.strides[a + 1] = copy.shape.axes[a].src_stride
    if chunk is not None:
        dst_offset, src_offset, extents, starts = chunk
        for a in range(dst.ndim):
            dst.shape[a] = src.shape[a] = extents[a]
    dst.address, src.address = copy.dst + dst_offset, copy.src + src_offset
    if not converts(&copy.shape):
        return 0

    dst.itemsize, src.itemsize = copy.shape.itemsize, src_itemsize(&copy.shape)
    dst.shape[0] = src.shape[0] = 1
    conversion.rule, conversion.device = copy.shape.rule, copy.converts_on
    for k in range(2):
        factor = &conversion.factors[k].view
        factor.address, factor.device = copy.factors[k].address, copy.factors[k].device
        for a in range(copy.shape.rank):
            factor.strides[a + 1] = copy.factors[k].strides[a]
            if starts is not None:
                factor.address += <int64_t>starts[a + 1] * factor.strides[a + 1]
    return 0
