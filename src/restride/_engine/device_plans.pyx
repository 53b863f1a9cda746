# cython: binding=False, auto_pickle=False
"""Finds the plan of a copy within one GPU, and keeps callers from waiting for a compiler.

A large copy starts on a box that its family has already, or else on the general kernel. Once a
better kernel would repay its cost, it is planned, compiled and loaded in the background.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uint64_t
from libc.stdlib cimport llabs
from libc.string cimport memset

from restride._base.rule cimport Rule
from restride._cuda.calls cimport Event
from restride._engine.call cimport Options
from restride._engine.device_arguments cimport (
    Units, bit_length, find_units, kManyLoops, kPieceBytes, kSectorBytes,
)
from restride._engine.device_boxes cimport fits
from restride._engine.device_kernels cimport (
    Boxes, General, describe_units, plan_boxes, plan_general,
)
from restride._engine.plans cimport PlanCache, one_step
from restride._engine.simplify cimport Shape, converts, count_items, src_itemsize, to_key

from functools import partial

cdef enum:
    # Up to this size, a launch costs less than the driver's copy.
    MAX_TINY_BYTES = 64 << 10
    TINY_COPIES_THAT_EARN_A_KERNEL = 100
    MAX_FAMILY_BOXES = 32
    # Axes with this many bits in their extents are all alike to a family.
    LONG_AXIS_BITS = 11

cdef list current = [None]


@cython.final
@cython.internal
@cython.no_gc
cdef class Policy:
    """A tuning, and those of its fields that each call reads."""

    cdef object tuning
    cdef int64_t box_copy_bytes, earning_bytes, narrow_index
    cdef double most_repetition
    cdef bint in_background

    def __cinit__(self, tuning):
        self.box_copy_bytes, self.earning_bytes = tuning.box_copy_bytes, tuning.earning_bytes
        self.narrow_index, self.most_repetition = tuning.narrow_index, tuning.most_repetition
        self.tuning, self.in_background = tuning, tuning.in_background


@cython.final
@cython.internal
cdef class DevicePlans(PlanCache):
    cdef Policy policy
    cdef dict general_plans  # for each device and rule
    cdef dict dense_plans  # for each device
    cdef PlanCache families

    def __cinit__(self, tuning):
        self.policy = Policy(tuning)
        self.general_plans, self.dense_plans, self.families = {}, {}, PlanCache(tuning)


cdef inline DevicePlans device_plans():
    if current[0] is None:
        from restride._plan.device import DeviceTuning
        set_device_tuning(DeviceTuning())
    return <DevicePlans>current[0]


def device_tuning():
    return device_plans().tuning


def set_device_tuning(tuning):
    current[0] = DevicePlans(tuning)


cdef Plan plan_on_device(Copy* copy):
    cdef DevicePlans cache = device_plans()
    cdef Shape* shape = &copy.shape
    cdef General general = general_for(cache, shape)
    if shape.rank == 0 and not converts(shape):
        return dense_for(cache, general)
    if moved_bytes(shape) < cache.policy.box_copy_bytes:
        return general
    shape.dst_misalignment = copy.dst % kSectorBytes
    shape.src_misalignment = copy.src % kPieceBytes
    cdef Units units
    find_units(copy, cache.policy.narrow_index, &units)
    if not units.dst_is_aligned:
        return general  # a piece would hold parts of elements
    key = to_key(shape)
    if converts(shape):
        key = key, units.factor_axes[0], units.factor_axes[1], units.is_wide
    if (plan := cache.find(key)) is None:
        plan = large_for(cache.policy, general, family_for(cache, shape, &units))
        cache.keep(key, plan)
    return <Plan>plan


cdef Plan loaded_plan_on_device(Copy* copy):
    plan = plan_on_device(copy)
    if type(plan) is Large:
        plan = (<Large>plan).choose(copy, None)
    elif type(plan) is Dense:
        return DRIVER_COPY
    if type(plan) is General:
        (<General>plan).load()
    return plan


# The mean of those read and those written.
cdef inline int64_t moved_bytes(const Shape* shape) noexcept:
    return <int64_t>(count_items(shape) * <uint64_t>(shape.itemsize + src_itemsize(shape)) // 2)


# Loading a kernel holds up launches until the GPU is idle. So the job starts only after the work
# that is queued now, which may be waiting for something that the caller has yet to launch.
cdef bint in_background(job, const Copy* copy, Options options) except -1:
    from restride._cuda import background

    event = Event(copy.shape.device)
    if options is not None and not options.queue.is_capturing():
        options.queue.record(event)
    return background.submit(job, (<object>event).is_done)


@cython.internal
cdef class DriverCopy(Plan):
    cdef int run(self, const Copy* copy, Options options) except -1:
        return options.queue.copy_bytes(copy.dst, copy.src, copy.shape.itemsize)

    cdef list steps(self, const Copy* copy, Options options):
        return one_step("memcpy", &copy.shape, None)


cdef Plan DRIVER_COPY = DriverCopy()


@cython.final
@cython.internal
cdef class Dense(DriverCopy):
    """Tiny copies take the general kernel, but never wait for it."""

    cdef General general
    cdef int64_t tiny_copies

    cdef int run(self, const Copy* copy, Options options) except -1:
        if copy.shape.itemsize <= MAX_TINY_BYTES:
            if self.general.functions:
                return self.general.run(copy, options)
            self.tiny_copies += 1
            if self.tiny_copies == TINY_COPIES_THAT_EARN_A_KERNEL:
                in_background((<object>self.general).load, copy, options)
        return DriverCopy.run(self, copy, options)


cdef inline Dense dense_for(DevicePlans cache, General general):
    cdef Dense plan = cache.dense_plans.get(general.device)
    if plan is None:
        plan = Dense()
        plan.general = general
        cache.dense_plans[general.device] = plan
    return plan


cdef inline General general_for(DevicePlans cache, const Shape* shape):
    cdef object key = shape.device
    if converts(shape):
        key = key, PyBytes_FromStringAndSize(<const char*>&shape.rule, sizeof(Rule))
    cdef General plan = cache.general_plans.get(key)
    if plan is None:
        plan = cache.general_plans[key] = plan_general(shape, cache.tuning)
    return plan


# This and Large are made for new shapes. If the collector counted them, it would soon start a
# collection that takes as long as dozens of copies. Critical sections guard what changes.
@cython.final
@cython.internal
@cython.no_gc
cdef class Family:
    """Copies whose axes have the same order in the source, and roughly the same extents."""

    cdef tuple boxes  # loaded, newest first
    cdef int64_t first_extents[kManyLoops]
    cdef uint64_t changing_axes
    cdef int64_t unserved_bytes  # copied without a box, since one was last asked for
    cdef int requests

    cdef Boxes find(self, const Copy* copy, const Units* units, double most_repetition):
        cdef Boxes each
        with cython.critical_section(self):
            boxes = self.boxes
        for each in boxes:
            if fits(&each.box, copy, units, most_repetition):
                return each
        return None

    def add(self, described, tuning, device):
        cdef Boxes plan = plan_boxes(described, tuning)
        if plan is not None:
            from restride._cuda import kernels

            plan.function = kernels.load(plan.details, device)
            with cython.critical_section(self):
                if all([plan.details != (<Boxes>each).details for each in self.boxes]):
                    self.boxes = (plan, *self.boxes[:MAX_FAMILY_BOXES - 1])
        return plan


cdef struct FamilyKey:
    int64_t device
    Rule rule
    uint64_t factor_axes[2]
    unsigned char unit_bytes, access_bytes, is_wide
    unsigned char axes[kManyLoops][2]  # the extent's bits, and the place in the source's order


cdef Family family_for(DevicePlans cache, const Shape* shape, const Units* units):
    cdef FamilyKey found
    cdef int a, b
    memset(&found, 0, sizeof(found))
    found.device, found.rule = shape.device, shape.rule
    found.factor_axes[:] = [units.factor_axes[0], units.factor_axes[1]]
    found.unit_bytes, found.access_bytes = units.src_bytes, units.access_bytes
    found.is_wide = units.is_wide
    for a in range(units.rank):
        found.axes[a][0] = min(bit_length(units.axes[a].extent), LONG_AXIS_BITS)
        for b in range(units.rank):
            found.axes[a][1] += llabs(units.axes[b].src_stride) < llabs(units.axes[a].src_stride)
    key = PyBytes_FromStringAndSize(<const char*>&found, sizeof(found))
    cdef Family family = cache.families.find(key)
    if family is None:
        family = Family.__new__(Family)
        family.boxes = ()
        for a in range(units.rank):
            family.first_extents[a] = units.axes[a].extent
        cache.families.keep(key, family)
    for a in range(units.rank):
        family.changing_axes |= <uint64_t>(family.first_extents[a] != units.axes[a].extent) << a
    return family


@cython.final
@cython.internal
@cython.no_gc
cdef class Large(Plan):
    """One large shape. If it repeats, it gets the box that suits it best."""

    cdef Policy policy
    cdef General general
    cdef Family family
    cdef Plan own  # that box, or the general plan if no box is better; None until it is known
    cdef int64_t earlier_bytes
    cdef bint has_asked

    cdef int run(self, const Copy* copy, Options options) except -1:
        return self.choose(copy, options).run(copy, options)

    cdef inline Plan settled(self):
        with cython.critical_section(self):
            return self.own

    cdef Plan choose(self, const Copy* copy, Options options):
        if (own := self.settled()) is not None:
            return own
        cdef Policy policy = self.policy
        cdef Units units
        find_units(copy, policy.narrow_index, &units)
        # A graph would keep a slower kernel for all its runs.
        if not policy.in_background or (options is not None and options.queue.is_capturing()):
            return self.settle(describe_units(copy, &units, self.general.rule, 0))
        cdef Boxes borrowed = self.family.find(copy, &units, policy.most_repetition)
        if not self.has_asked:
            self.ask_if_earned(copy, &units, borrowed is not None, options)
        return self.general if borrowed is None else borrowed

    cdef int ask_if_earned(
        self, const Copy* copy, const Units* units, bint has_box, Options options
    ) except -1:
        cdef Family family = self.family
        cdef int64_t earning = self.policy.earning_bytes, nbytes = moved_bytes(&copy.shape)
        if self.earlier_bytes > (earning if has_box else 0):
            described = describe_units(copy, units, self.general.rule, 0)
            self.has_asked = in_background(partial(self.settle, described), copy, options)
            self.earlier_bytes = -earning  # If that was refused, it has to be earned again.
            return 0
        self.earlier_bytes += nbytes
        if has_box or family.requests == MAX_FAMILY_BOXES:
            return 0
        family.unserved_bytes += nbytes
        if family.unserved_bytes > earning:
            described = describe_units(copy, units, self.general.rule, family.changing_axes)
            job = partial(family.add, described, self.policy.tuning, self.general.device)
            family.unserved_bytes = 0
            family.requests += in_background(job, copy, options)
        return 0

    def settle(self, described):
        plan = self.family.add(described, self.policy.tuning, self.general.device) or self.general
        with cython.critical_section(self):
            self.own = plan
        return plan

    # What the copy comes to run on.
    cdef list steps(self, const Copy* copy, Options options):
        if (own := self.settled()) is not None:
            return own.steps(copy, options)
        cdef Units units
        find_units(copy, self.policy.narrow_index, &units)
        described = describe_units(copy, &units, self.general.rule, 0)
        cdef Plan plan = plan_boxes(described, self.policy.tuning) or self.general
        return plan.steps(copy, options)


cdef inline Large large_for(Policy policy, General general, Family family):
    cdef Large plan = Large.__new__(Large)
    plan.policy, plan.general, plan.family = policy, general, family
    return plan
