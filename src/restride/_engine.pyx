"""Checks a copy, deals with overlap, and sends it to the CPU or the GPU.

A copy whose plan is cached runs no Python, unless its arrays overlap.
"""

cimport cython
from cpython.bytes cimport PyBytes_FromStringAndSize
from libc.stdint cimport int64_t, uintptr_t
from libc.stdlib cimport llabs

from restride._host_program cimport HostProgram, Loop, Walker, find_walker
from restride._launch cimport Launch, Queue
from restride._memory cimport allocate
from restride._simplify cimport (
    Copy, Shape, copies_onto_itself, count_items, dst_is_nested, simplify, spans_meet,
)
from restride._view cimport HOST, View

from restride import _host, _overlap, _records
from restride._plan.axes import Axis, Problem
from restride._plan.explanation import Explanation, Step
from restride._plan.host import plan_host

cdef enum:
    MAX_CACHED_PLANS = 256
    # Up to these sizes, a snapshot costs less than the exact overlap test, and keeping the GIL less
    # than taking it back.
    MAX_NEEDLESS_SNAPSHOT_BYTES = 65536
    MAX_BYTES_WITH_GIL = 16384
    DEVICE_PIECE_BYTES = 16


# A tuning and the plans made under it. They are replaced together, so none is ever stale.
@cython.final
@cython.internal
cdef class PlanCache:
    cdef object tuning
    cdef dict programs

    def __cinit__(self, tuning):
        self.tuning = tuning
        self.programs = {}

    cdef object keep(self, bytes key, program):
        if len(self.programs) >= MAX_CACHED_PLANS:
            for oldest in list(self.programs)[:MAX_CACHED_PLANS // 4]:
                self.programs.pop(oldest, None)
        self.programs[key] = program
        return program


cdef PlanCache host_cache
cdef PlanCache device_cache = None
cdef const Walker* loop_walker
cdef int64_t loop_items, loop_bytes


def host_tuning():
    return host_cache.tuning


def set_host_tuning(tuning):
    global host_cache, loop_walker, loop_items, loop_bytes
    loop_walker = find_walker(tuning.instruction_set)
    loop_items, loop_bytes = tuning.loop_items, tuning.loop_bytes
    host_cache = PlanCache(tuning)


def device_tuning():
    if device_cache is None:
        from restride._plan.device import DeviceTuning
        set_device_tuning(DeviceTuning())
    return device_cache.tuning


def set_device_tuning(tuning):
    global device_cache
    device_cache = PlanCache(tuning)


set_host_tuning(_host.detect_tuning())


cdef int copy_views(
    View* dst, View* src, object dtype, object stream, object blocking, object resource,
    object logger, object owner=None
) except -1:
    cdef Copy copy
    ranges = partial_ranges(dtype, owner)
    cdef bint has_work = prepare(dst, src, &copy)
    cdef Queue queue = None if dst.device == HOST else Queue(dst.device, stream)
    if logger is not None:
        logger.debug("%s", describe(dst, src, &copy if has_work else NULL, ranges))
    if has_work:
        perform(dst, src, &copy, ranges, queue, resource, None)
    if queue is not None and blocking:
        queue.wait()
    return 0


cdef object explain_views(View* dst, View* src, object dtype, object owner):
    cdef Copy copy
    cdef bint has_work = prepare(dst, src, &copy)
    return describe(dst, src, &copy if has_work else NULL, partial_ranges(dtype, owner))


# The stretches of each item to write, or None for all of it.
cdef object partial_ranges(dtype, owner):
    if dtype is None or dtype.names is None:
        return None
    return _records.written_ranges(dtype, owner)


cdef object describe(const View* dst, const View* src, Copy* copy, ranges):
    cdef list steps = []
    cdef int64_t snapshot_bytes = 0
    if copy != NULL:
        snapshot_bytes = perform(dst, src, copy, ranges, None, None, steps)
    return Explanation(device_name(dst.device), tuple(steps), snapshot_bytes)


# Raises for a copy that cannot be made. Returns whether there is anything to do.
cdef bint prepare(const View* dst, View* src, Copy* copy) except -1:
    broadcast(src, dst)
    if dst.device != src.device:
        raise NotImplementedError(
            f"cannot copy from {device_name(src.device)} to {device_name(dst.device)}: both arrays "
            "must be on one device. Move the source first, with cupy.asarray or cupy.asnumpy"
        )
    cdef int a
    for a in range(dst.ndim):
        if dst.shape[a] == 0:
            return False
    if dst.itemsize == 0:
        return False
    simplify(dst, src, copy)
    if not dst_is_nested(&copy.shape):
        if _overlap.dst_may_overlap_itself(to_problem(&copy.shape), copy.dst):
            raise ValueError(
                f"the destination may overlap itself: its shape is {to_tuple(dst.shape, dst.ndim)},"
                f" its strides are {to_tuple(dst.strides, dst.ndim)} bytes and its items have "
                f"{dst.itemsize}. Copy into an array whose elements are distinct, not a broadcast "
                "or sliding-window view"
            )
    return not copies_onto_itself(copy)


cdef int broadcast(View* src, const View* dst) except -1:
    cdef int a, added = dst.ndim - src.ndim
    for a in range(src.ndim):
        if added < 0 or (src.shape[a] != 1 and src.shape[a] != dst.shape[a + added]):
            raise ValueError(
                f"cannot broadcast the source's shape {to_tuple(src.shape, src.ndim)} to the "
                f"destination's shape {to_tuple(dst.shape, dst.ndim)}; reshape, squeeze or "
                "transpose one of them"
            )
    for a in range(dst.ndim - 1, -1, -1):
        src.strides[a] = src.strides[a - added] if a >= added and src.shape[a - added] != 1 else 0
        src.shape[a] = dst.shape[a]
    src.ndim = dst.ndim
    return 0


# Runs the copy or, given `steps`, only lists them. Returns the bytes of its snapshot, if any.
cdef int64_t perform(
    const View* dst, const View* src, Copy* copy, ranges, Queue queue, resource, list steps
) except -1:
    if not needs_snapshot(copy):
        if ranges is None:
            dispatch(copy, queue, steps)
        else:
            copy_ranges(dst[0], src[0], ranges, queue, steps)
        return 0

    cdef View snapshot, distinct = src[0]
    cdef int64_t size = lay_out_snapshot(dst, &distinct, &snapshot)
    owner = None
    if steps is None:
        stream = None if queue is None else queue.stream
        owner = allocate(&snapshot.address, size, dst.device, stream, resource, None)
    copy_ranges(snapshot, distinct, None, queue, steps)
    copy_ranges(dst[0], snapshot, ranges, queue, steps)
    # Device memory is freed in stream order, so after both steps.
    del owner
    return size


cdef bint needs_snapshot(const Copy* copy) except -1:
    if not spans_meet(copy):
        return False
    if count_items(&copy.shape) * copy.shape.itemsize <= MAX_NEEDLESS_SNAPSHOT_BYTES:
        return True
    return _overlap.may_overlap(to_problem(&copy.shape), copy.dst, copy.src)


# Drops the repeats from `src`, and lays out a dense snapshot of it in the order of `dst`.
cdef int64_t lay_out_snapshot(const View* dst, View* src, View* snapshot) noexcept:
    cdef int a, b
    cdef int64_t size = src.itemsize
    for a in range(src.ndim):
        if src.strides[a] == 0:
            src.shape[a] = 1
        size *= src.shape[a]
    snapshot[0] = src[0]
    snapshot.address = 0
    for a in range(src.ndim):
        snapshot.strides[a] = src.itemsize if src.shape[a] > 1 else 0
        for b in range(src.ndim):
            # Live axes of the destination never have strides of one size.
            if llabs(dst.strides[b]) < llabs(dst.strides[a]):
                snapshot.strides[a] *= src.shape[b]
    return size


cdef int copy_ranges(View dst, View src, ranges, Queue queue, list steps) except -1:
    cdef Copy copy
    cdef uintptr_t offset, dst_address = dst.address, src_address = src.address
    for offset, dst.itemsize in ((0, dst.itemsize),) if ranges is None else ranges:
        dst.address, src.address = dst_address + offset, src_address + offset
        simplify(&dst, &src, &copy)
        dispatch(&copy, queue, steps)
    return 0


cdef int dispatch(Copy* copy, Queue queue, list steps) except -1:
    if copy.shape.device == HOST:
        return dispatch_host(copy, steps)
    return dispatch_device(copy, queue, steps)


cdef int dispatch_host(const Copy* copy, list steps) except -1:
    cdef const Shape* shape = &copy.shape
    cdef int64_t items = count_items(shape), nbytes = items * shape.itemsize
    cdef char* dst = <char*>copy.dst
    cdef const char* src = <const char*>copy.src
    if items < loop_items and nbytes < loop_bytes:
        if steps is not None:
            steps.append(Step("loop" if shape.rank else "memcpy", to_problem(shape)))
        elif nbytes <= MAX_BYTES_WITH_GIL:
            loop_walker.copy_nest(shape.axes, shape.rank, shape.itemsize, dst, src)
        else:
            with nogil:
                loop_walker.copy_nest(shape.axes, shape.rank, shape.itemsize, dst, src)
        return 0

    cdef PlanCache cache = host_cache
    cdef bytes key = to_key(shape)
    cdef HostProgram program = cache.programs.get(key)
    if program is None:
        plan = plan_host(to_problem(shape), cache.tuning)
        program = cache.keep(key, HostProgram(plan, cache.tuning.instruction_set))
    if steps is None:
        return program.run(dst, src)
    steps.append(Step(program.plan.kernel, to_problem(shape), program.plan))
    return 0


cdef int dispatch_device(Copy* copy, Queue queue, list steps) except -1:
    cdef Shape* shape = &copy.shape
    if shape.rank == 0:
        if steps is None:
            return queue.copy_bytes(copy.dst, copy.src, shape.itemsize)
        steps.append(Step("memcpy", to_problem(shape)))
        return 0

    shape.dst_misalignment = copy.dst % DEVICE_PIECE_BYTES
    shape.src_misalignment = copy.src % DEVICE_PIECE_BYTES
    if steps is not None:
        plan = plan_on_device(shape, device_tuning())
        steps.append(Step(plan.kernel, to_problem(shape), plan))
        return 0
    if device_cache is None:
        device_tuning()
    cdef PlanCache cache = device_cache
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


cdef tuple to_tuple(const int64_t* values, int count):
    return tuple([values[i] for i in range(count)])


cdef str device_name(int device):
    return "cpu" if device == HOST else f"cuda:{device}"
