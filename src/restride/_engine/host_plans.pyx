# cython: binding=False, auto_pickle=False
"""Finds the plan of a copy on the CPU. A shape is copied directly until a plan would repay it."""

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport getenv
from libcpp.vector cimport vector

from restride._cpu._host_program cimport (
    MAX_BYTES_WITH_GIL, NEVER_STREAM, DirectCopy, Field, HostProgram, Streaming, Walker,
    find_walker, is_new_memory, run_in_pieces,
)
from restride._engine.call cimport Options
from restride._engine.plans cimport PlanCache, one_step
from restride._engine.simplify cimport Shape, count_bytes, count_items, to_key, to_problem

from restride._cpu import machine


cdef extern from "_cpu/native/run.hpp" namespace "restride" nogil:
    void copy_at_once(const DirectCopy&)


# These limits apply before there is a tuning, which comes with the planner.
cdef enum:
    # Fewer short items than this, or fewer bytes of long ones, would gain nothing from a plan.
    FEW_ITEMS = 1024
    FEW_BYTES = 4 << 20
    # A plan saves about its cost over this many bytes, or fewer if they are streamed.
    REPAYING_BYTES = 32 << 20
    STREAMING_GAIN = 2
    # The first plan costs this many others, as it loads the planner.
    FIRST_PLAN_COST = 6
    MAX_FORMS_OF_FAMILY = 8
    # A direct copy of short items takes a thread for this many bytes. Long items move faster.
    BYTES_PER_THREAD = 256 << 10
    LONG_ITEM_BYTES = 64
    LONG_ITEM_SPEED = 4
    TALLY_BITS = 10

cdef list current = [None]


# How much has been copied directly of the shape that last fell on this slot.
cdef struct Tally:
    uint64_t shape_hash
    int64_t nbytes


@cython.final
@cython.internal
cdef class HostPlans(PlanCache):
    cdef str instruction_set
    cdef const Walker* walker
    cdef Tiny tiny
    cdef int threads  # 0 until they are needed. No plan depends on them.
    cdef double patience
    cdef int64_t bytes_per_thread
    cdef int64_t stream_bytes  # -1 until it is needed
    cdef bint streams_orderly
    cdef int64_t large_bytes  # in direct copies too large for the cache, since the last was planned
    cdef Tally tallies[1 << TALLY_BITS]

    def __cinit__(self, tuning):
        self.patience, self.bytes_per_thread, self.stream_bytes = 1, BYTES_PER_THREAD, -1
        if tuning is None:
            self.instruction_set = machine.instruction_set()
        else:
            self.instruction_set, self.threads = tuning.instruction_set, tuning.threads
            self.patience, self.stream_bytes = tuning.patience, tuning.stream_bytes
            self.streams_orderly = tuning.streams_orderly
            self.bytes_per_thread = min(self.bytes_per_thread, tuning.bytes_per_thread)
            self.tuning = tuning._replace(threads=machine.MAX_THREADS)
        self.tiny = Tiny()
        self.walker = self.tiny.walker = find_walker(self.instruction_set)

    cdef object planner_tuning(self):
        if self.tuning is None:
            detected = machine.detect_tuning(self.instruction_set)
            with cython.critical_section(self):
                if self.tuning is None:
                    self.tuning = detected
        return self.tuning

    cdef int thread_count(self) except -1:
        cdef int default
        if not self.threads:
            default = machine.default_threads()
            if machine.process_is_starting():
                return default
            with cython.critical_section(self):
                self.threads = self.threads or default
        return self.threads

    # Adds to the shape's total, and returns it.
    cdef int64_t tally(self, const Shape* shape, int64_t nbytes) noexcept:
        cdef uint64_t shape_hash = hash_of(shape)
        cdef Tally* tally = &self.tallies[shape_hash >> (64 - TALLY_BITS)]
        with cython.critical_section(self):
            if tally.shape_hash == shape_hash:
                tally.nbytes += nbytes
                return tally.nbytes
            if nbytes:
                tally[0] = Tally(shape_hash, nbytes)
        return nbytes

    cdef inline int threads_for(self, int64_t nbytes) noexcept:
        return max(1, min(self.threads, nbytes // self.bytes_per_thread))

    cdef inline bint is_repaid_by(self, double nbytes) noexcept:
        cdef int cost = FIRST_PLAN_COST if self.tuning is None else 1
        return nbytes >= self.patience * cost * REPAYING_BYTES


# A row that repeats one element is filled as fast as a long item is copied.
cdef inline bint has_long_items(const Shape* shape) noexcept:
    cdef int64_t size = shape.itemsize
    if shape.rank and shape.axes[0].src_stride == 0 and size in (1, 2, 4, 8, 16):
        if shape.axes[0].dst_stride == size:
            size *= shape.axes[0].extent
    return size >= LONG_ITEM_BYTES


cdef inline int64_t work_in(const Shape* shape, int64_t nbytes) noexcept:
    return nbytes // LONG_ITEM_SPEED if has_long_items(shape) else nbytes


cdef inline uint64_t hash_of(const Shape* shape) noexcept:
    cdef uint64_t mixed = shape.itemsize, golden_ratio = 0x9E3779B97F4A7C15ULL
    cdef int64_t a
    for a in range(shape.rank):
        mixed = (mixed * golden_ratio + shape.axes[a].extent) * golden_ratio
        mixed = (mixed + shape.axes[a].src_stride) * golden_ratio + shape.axes[a].dst_stride
    return mixed * golden_ratio


cdef inline HostPlans host_plans():
    cdef HostPlans cache = <HostPlans>current[0]
    return detect_host_plans() if cache is None else cache


cdef inline bint is_capped() noexcept:
    return getenv("RESTRIDE_MAX_INSTRUCTION_SET") != NULL


# Making this in the first copy would take as long as a hundred small ones.
cdef HostPlans uncapped = None if is_capped() else HostPlans(None)


cdef HostPlans detect_host_plans():
    detected = HostPlans(None) if uncapped is None or is_capped() else uncapped
    with cython.critical_section(current):
        if current[0] is None:  # Another thread may have set one meanwhile.
            current[0] = detected
    return <HostPlans>current[0]


def host_tuning():
    return host_plans().planner_tuning()._replace(threads=thread_count())


def set_host_tuning(tuning):
    current[0] = HostPlans(tuning)


def thread_count():
    return host_plans().thread_count()


def set_threads(int count):
    """0 stands for the default, which is worked out when it is next needed."""
    host_plans().threads = count


cdef int find_limits(HostLimits* limits, int64_t nbytes) except -1:
    cdef HostPlans cache = host_plans()
    limits[0] = HostLimits(cache.walker, 1, NEVER_STREAM)
    if nbytes >= 2 * cache.bytes_per_thread:
        limits.threads = min(cache.thread_count(), nbytes // cache.bytes_per_thread)
        if cache.stream_bytes < 0:
            cache.streams_orderly = machine.streams_orderly()
            cache.stream_bytes = machine.stream_bytes()
    if cache.stream_bytes >= 0:
        limits.streaming = Streaming(cache.stream_bytes, cache.streams_orderly)
    return 0


cdef Plan plan_on_host(const Copy* copy):
    return plan_repeated_on_host(copy, 1)


cdef Plan plan_repeated_on_host(const Copy* copy, double repeats):
    cdef HostPlans cache = host_plans()
    cdef const Shape* shape = &copy.shape
    cdef int64_t items = count_items(shape), nbytes = items * shape.itemsize
    cdef bint is_few = nbytes < FEW_BYTES if has_long_items(shape) else items < FEW_ITEMS
    if is_few and nbytes <= MAX_BYTES_WITH_GIL and cache.patience >= 1:
        return cache.tiny
    cdef HostLimits limits
    find_limits(&limits, work_in(shape, nbytes))  # and the threads, as no plan may run Python
    cdef bint is_large = shape.skips_cache or nbytes >= limits.streaming.least_bytes
    if is_few and cache.patience >= 1 and not is_large or cache.patience == INFINITY:
        return DIRECT
    if is_large and fills_new_memory(copy):
        return DIRECT

    cdef Boxes boxes = cache.find(to_key(shape)) if cache.plans else None
    if boxes is None:
        if not is_large:
            if not cache.is_repaid_by(<double>cache.tally(shape, 0) + nbytes * repeats):
                return TRIAL
        elif cache.patience and (boxes := boxes_of_family(shape, cache)) is not None:
            cache.keep(to_key(shape), boxes)
        elif not cache.is_repaid_by((cache.large_bytes + nbytes * repeats) * STREAMING_GAIN):
            return LARGE_TRIAL
    # A shape that keeps coming gets boxes that are cut to its own extents.
    if boxes is None or boxes.plan is None and cache.is_repaid_by(boxes.bytes_copied):
        boxes = cache.keep(to_key(shape), plan_boxes(shape, cache, is_large))
    cache.thread_count()
    return boxes


cdef Plan plan_fields_on_host(tuple fields, int64_t nbytes):
    cdef HostLimits limits
    find_limits(&limits, nbytes)
    cdef Fields plan = Fields()
    plan.nbytes = nbytes
    for offset, size in fields:
        plan.fields.push_back(Field(offset - fields[0][0], size))
    return plan


# The system clears a new page through the cache, and streaming over it would write it twice. Only a
# broadcast of long items has too little else to do to hide that.
cdef bint fills_new_memory(const Copy* copy) noexcept:
    cdef const Shape* shape = &copy.shape
    cdef const char* middle = <const char*>copy.dst + count_bytes(shape) // 2
    cdef int64_t a
    for a in range(shape.rank):
        if shape.axes[a].src_stride == 0:
            return has_long_items(shape) and is_new_memory(middle)
    return False


# `nbytes` counts whole records, if there are fields.
cdef inline int copy_directly(
    const Copy* copy, const Field* fields, int64_t field_count, int64_t nbytes, int64_t work
) except -1:
    cdef HostPlans cache = host_plans()
    cdef DirectCopy direct = DirectCopy(
        cache.walker, &copy.shape.axes[0], copy.shape.rank, copy.shape.itemsize, <char*>copy.dst,
        <const char*>copy.src, fields, field_count, 0,
    )
    if work >= 2 * cache.bytes_per_thread:
        return run_in_pieces(direct, nbytes, cache.threads_for(work))
    if nbytes <= MAX_BYTES_WITH_GIL:
        copy_at_once(direct)
    else:
        with nogil:
            copy_at_once(direct)
    return 0


@cython.internal
cdef class Direct(Plan):
    cdef int run(self, const Copy* copy, Options options) except -1:
        cdef int64_t nbytes = count_bytes(&copy.shape)
        return copy_directly(copy, NULL, 0, nbytes, work_in(&copy.shape, nbytes))

    cdef list steps(self, const Copy* copy, Options options):
        return one_step("loop" if copy.shape.rank else "memcpy", &copy.shape, None)


@cython.final
@cython.internal
cdef class Tiny(Direct):
    """A direct copy so short that looking up threads and limits would show in its time."""

    cdef const Walker* walker

    cdef int run(self, const Copy* copy, Options options) except -1:
        cdef const Shape* shape = &copy.shape
        self.walker.copy_nest(
            shape.axes, shape.rank, shape.itemsize, <char*>copy.dst, <const char*>copy.src
        )
        return 0


@cython.final
@cython.internal
cdef class Trial(Direct):
    """A direct copy that counts towards a plan. It is explained as the plan that it would earn."""

    cdef bint is_large

    def __cinit__(self, bint is_large):
        self.is_large = is_large

    cdef int run(self, const Copy* copy, Options options) except -1:
        cdef HostPlans cache = host_plans()
        if self.is_large:
            with cython.critical_section(cache):
                cache.large_bytes += count_bytes(&copy.shape)
        else:
            cache.tally(&copy.shape, count_bytes(&copy.shape))
        return Direct.run(self, copy, options)

    cdef list steps(self, const Copy* copy, Options options):
        return planned_steps(&copy.shape, None)


@cython.final
@cython.internal
cdef class Fields(Plan):
    cdef vector[Field] fields
    cdef int64_t nbytes

    cdef int run(self, const Copy* copy, Options options) except -1:
        return copy_directly(copy, self.fields.data(), self.fields.size(), self.nbytes, self.nbytes)

    cdef list steps(self, const Copy* copy, Options options):
        cdef Shape shape = copy.shape
        shape.itemsize = sum([field.size for field in self.fields])
        return one_step("fields", &shape, None)


@cython.final
@cython.internal
cdef class Boxes(Plan):
    cdef HostProgram program
    cdef object plan  # None if the program was filled in from another shape's form
    cdef double bytes_copied

    cdef int run(self, const Copy* copy, Options options) except -1:
        cdef int64_t nbytes = count_bytes(&copy.shape)
        if self.plan is None:
            with cython.critical_section(self):
                self.bytes_copied += nbytes
        return self.program.run(
            <char*>copy.dst, <const char*>copy.src, nbytes, max(1, host_plans().threads)
        )

    cdef list steps(self, const Copy* copy, Options options):
        return planned_steps(&copy.shape, self.plan)


cdef Plan DIRECT = Direct(), TRIAL = Trial(False), LARGE_TRIAL = Trial(True)


cdef object tuning_for(const Shape* shape, HostPlans cache):
    tuning = cache.planner_tuning()
    return tuning.always_streaming() if shape.skips_cache else tuning


cdef list planned_steps(const Shape* shape, plan):
    from restride._plan.host import plan_host

    plan = plan or plan_host(to_problem(shape), tuning_for(shape, host_plans()))
    return one_step(plan.kernel, shape, plan._replace(threads=min(plan.threads, thread_count())))


cdef Boxes plan_boxes(const Shape* shape, HostPlans cache, bint is_large):
    from restride._plan.host_forms import family_of, plan_form

    problem, tuning = to_problem(shape), tuning_for(shape, cache)
    form = plan_form(problem, tuning)
    cdef Boxes boxes = Boxes()
    boxes.plan, boxes.program = form.plan, HostProgram(form.integers, cache.instruction_set)
    if is_large:  # Within the cache, a direct copy is about as fast as a form's.
        family = family_of(problem, tuning)
        cache.keep(family, (form, *(cache.find(family) or ()))[:MAX_FORMS_OF_FAMILY])
        cache.large_bytes = 0
    cache.tally(shape, -cache.tally(shape, 0))  # If the plan is dropped, it is earned anew.
    return boxes


cdef Boxes boxes_of_family(const Shape* shape, HostPlans cache):
    if not cache.plans:
        return None
    from restride._plan.host_forms import family_of

    cdef Boxes boxes = Boxes()
    problem = to_problem(shape)
    for form in cache.find(family_of(problem, tuning_for(shape, cache))) or ():
        if (integers := form.fill_in(problem)) is not None:
            try:
                boxes.program = HostProgram(integers, cache.instruction_set)
            except RuntimeError:  # Rows that shared a permute's windows have moved apart.
                continue
            return boxes
    return None
