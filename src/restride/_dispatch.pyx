"""Runs a simplified copy within one device, from a bounded cache of plans.

A copy whose plan is cached runs no Python.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t

from restride._host_program cimport HostProgram, Loop, Walker, find_walker
from restride._launch cimport Launch
from restride._simplify cimport count_items
from restride._view cimport HOST

from restride import _host
from restride._plan.axes import Axis, Problem
from restride._plan.explanation import Step
from restride._plan.host import plan_host

cdef enum:
    MAX_CACHED_PLANS = 256
    MAX_UNPLANNED_SHAPES = 1024
    # Making a plan takes as long as this many copies of `loop_items` items in plain loops.
    PLANNING_COST = 256
    # A copy this small ends sooner than the GIL could be taken back.
    MAX_BYTES_WITH_GIL = 16384
    DEVICE_PIECE_BYTES = 16


@cython.final
@cython.auto_pickle(False)
cdef class PlanCache:
    def __cinit__(self, tuning):
        self.tuning = tuning
        self.programs = {}
        self.unplanned_items = {}

    cdef object keep(self, key, program):
        if len(self.programs) >= MAX_CACHED_PLANS:
            for oldest in list(self.programs)[:MAX_CACHED_PLANS // 4]:
                self.programs.pop(oldest, None)
        self.programs[key] = program
        return program


cdef list host_cache = [None], device_cache = [None]
cdef const Walker* loop_walker
cdef int64_t loop_items, loop_bytes


def host_tuning():
    return (<PlanCache>host_cache[0]).tuning


def set_host_tuning(tuning):
    global loop_walker, loop_items, loop_bytes
    loop_walker = find_walker(tuning.instruction_set)
    loop_items, loop_bytes = tuning.loop_items, tuning.loop_bytes
    host_cache[0] = PlanCache(tuning)


def device_tuning():
    if device_cache[0] is None:
        from restride._plan.device import DeviceTuning
        set_device_tuning(DeviceTuning())
    return (<PlanCache>device_cache[0]).tuning


def set_device_tuning(tuning):
    device_cache[0] = PlanCache(tuning)


set_host_tuning(_host.detect_tuning())


cdef int dispatch(Copy* copy, Queue queue, list steps) except -1:
    if copy.shape.device == HOST:
        return dispatch_host(copy, steps)
    return dispatch_device(copy, queue, steps)


cdef int dispatch_host(const Copy* copy, list steps) except -1:
    cdef const Shape* shape = &copy.shape
    cdef int64_t items = count_items(shape), nbytes = items * shape.itemsize
    cdef bint is_small = nbytes < loop_bytes and not shape.skips_cache
    if is_small and items < loop_items:
        if steps is None:
            return run_loops(copy, nbytes)
        return note(steps, "loop" if shape.rank else "memcpy", shape, None)

    cdef PlanCache cache = <PlanCache>host_cache[0]
    cdef bytes key = to_key(shape)
    cdef HostProgram program = cache.programs.get(key)
    if program is None:
        if is_small and steps is None and not has_earned_plan(cache, key, items):
            return run_loops(copy, nbytes)
        tuning = cache.tuning._replace(stream_bytes=0) if shape.skips_cache else cache.tuning
        plan = plan_host(to_problem(shape), tuning)
        program = cache.keep(key, HostProgram(plan, tuning.instruction_set))
    if steps is None:
        return program.run(<char*>copy.dst, <const char*>copy.src, nbytes)
    return note(steps, program.plan.kernel, shape, program.plan)


# Waiting until the loops have taken as long as planning would at most doubles the time, whether the
# shape comes once or a million times.
cdef bint has_earned_plan(PlanCache cache, bytes key, int64_t items) except -1:
    items += <int64_t>cache.unplanned_items.pop(key, 0)
    if items >= loop_items * PLANNING_COST:
        return True
    if len(cache.unplanned_items) >= MAX_UNPLANNED_SHAPES:
        cache.unplanned_items.clear()
    cache.unplanned_items[key] = items
    return False


cdef inline int run_loops(const Copy* copy, int64_t nbytes) noexcept:
    cdef const Shape* shape = &copy.shape
    cdef char* dst = <char*>copy.dst
    cdef const char* src = <const char*>copy.src
    if nbytes <= MAX_BYTES_WITH_GIL:
        loop_walker.copy_nest(shape.axes, shape.rank, shape.itemsize, dst, src)
    else:
        with nogil:
            loop_walker.copy_nest(shape.axes, shape.rank, shape.itemsize, dst, src)
    return 0


cdef int dispatch_device(Copy* copy, Queue queue, list steps) except -1:
    cdef Shape* shape = &copy.shape
    if shape.rank == 0:
        if steps is None:
            return queue.copy_bytes(copy.dst, copy.src, shape.itemsize)
        return note(steps, "memcpy", shape, None)

    shape.dst_misalignment = copy.dst % DEVICE_PIECE_BYTES
    shape.src_misalignment = copy.src % DEVICE_PIECE_BYTES
    if steps is not None:
        plan = plan_on_device(shape, device_tuning())
        return note(steps, plan.kernel, shape, plan)
    if device_cache[0] is None:
        device_tuning()
    cdef PlanCache cache = <PlanCache>device_cache[0]
    cdef bytes key = to_key(shape)
    cdef Launch launch = cache.programs.get(key)
    if launch is None:
        from restride._cuda.kernels import load
        launch = cache.keep(key, load(plan_on_device(shape, cache.tuning), shape.device))
    return queue.launch(launch, copy.dst, copy.src)


cdef object plan_on_device(const Shape* shape, tuning):
    from restride._plan.device import plan_device
    return plan_device(to_problem(shape), shape.dst_misalignment, shape.src_misalignment, tuning)


cdef bytes to_key(const Shape* shape):
    cdef const char* start = <const char*>shape
    return PyBytes_FromStringAndSize(start, <const char*>&shape.axes[shape.rank] - start)


cdef object to_problem(const Shape* shape):
    cdef Loop axis
    axes = []
    for a in range(shape.rank):
        axis = shape.axes[a]
        axes.append(Axis(axis.extent, axis.src_stride, axis.dst_stride))
    return Problem(shape.itemsize, tuple(axes))


cdef int note(list steps, str kernel, const Shape* shape, plan) except -1:
    steps.append(Step(kernel, device_name(shape.device), to_problem(shape), plan))
    return 0


cdef str device_name(int device):
    return "cpu" if device == HOST else f"cuda:{device}"
