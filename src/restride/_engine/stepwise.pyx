# cython: binding=False, auto_pickle=False
"""Runs a copy onto its own source in steps, through bounded scratch. It loads on first use."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uintptr_t
from libcpp.vector cimport vector

from restride._base.view cimport HOST, View, device_name
from restride._cpu._host_program cimport Walker, defer_signals, find_walker
from restride._engine.call cimport Options
from restride._engine.device_plans cimport loaded_plan_on_device, plan_on_device
from restride._engine.host_plans cimport plan_repeated_on_host
from restride._engine.inplace_kernels cimport InPlaceKernel, kernel_for
from restride._engine.plans cimport Plan, Planner
from restride._engine.scratch cimport drop_scratch, take_scratch
from restride._engine.simplify cimport Copy, count_bytes, dst_span, simplify, src_span, to_problem

from functools import lru_cache

from restride._engine import host_plans
from restride._plan.explanation import Step
from restride._plan.overlapping import plan_overlapping, plan_reordering
from restride._plan.pages import ALIGNMENT
from restride._plan.schedule import DEVICE_STEPS, Move, Outline, host_steps

cdef enum:
    BYTES_PER_THREAD = 1 << 20

cdef list chosen_tuning = [None]
cdef const Walker* PLAIN_WALKER = find_walker("portable")


def set_step_tuning(tuning):
    """For both processors. None gives each its own again."""
    chosen_tuning[0] = tuning


@cython.final
cdef class StepPlanner(Planner):
    cdef Plan plan(self, Copy* copy, Options options):
        """None if the overlap is not simple."""
        cdef int device = copy.shape.device
        tuning = chosen_tuning[0] or (
            host_steps(host_plans.thread_count()) if device == HOST else DEVICE_STEPS
        )
        distance = <int64_t>(copy.src - copy.dst)
        return <Plan>_steps_for(
            to_problem(&copy.shape), device, distance, copy.dst % ALIGNMENT, tuning,
            options.is_in_place, options.scratch_bytes
        )


@lru_cache(maxsize=16)
def _steps_for(problem, device, distance, misalignment, tuning, is_in_place, scratch_bytes):
    if is_in_place:
        schedule = plan_reordering(problem, misalignment, scratch_bytes, tuning)
    else:
        schedule = plan_overlapping(problem, distance, misalignment, tuning)
    return None if schedule is None else Steps(schedule, device)


# One step. The offsets are a move's, to be added to those of its kind.
cdef struct Turn:
    bint is_move
    Py_ssize_t number  # among the kinds of move, or the kernels
    int64_t dst, src


# Moves of one shape and alignment share a plan.
cdef struct Kind:
    Copy copy  # simplified at address 0
    Turn example
    int64_t moves


@cython.final
@cython.internal
cdef class Steps(Plan):
    cdef vector[Turn] turns
    cdef vector[Kind] kinds
    cdef list kernels
    cdef int64_t scratch_bytes
    cdef bint may_stop

    def __cinit__(self, schedule, int device):
        cdef Turn turn
        self.scratch_bytes, self.may_stop = schedule.scratch_bytes, schedule.may_stop
        self.kernels, numbers = [], {}
        for step in schedule.steps:
            if not isinstance(step, Move):
                self.turns.push_back(Turn(False, len(self.kernels), 0, 0))
                self.kernels.append(kernel_for(step))
                continue
            kind = step.axes, step.dst % ALIGNMENT, step.src % ALIGNMENT, step.dst < 0, step.src < 0
            turn = Turn(True, numbers.setdefault(kind, len(numbers)), step.dst, step.src)
            if <size_t>turn.number == self.kinds.size():
                self.kinds.resize(turn.number + 1)
                self.kinds[turn.number].example = turn
                simplify_at_zero(step.axes, device, &self.kinds[turn.number].copy)
            self.kinds[turn.number].moves += 1
            self.turns.push_back(turn)

    # Sets the addresses of the turn's copy.
    cdef void place(self, Turn turn, uintptr_t lowest, uintptr_t scratch_end, Copy* copy) noexcept:
        cdef const Copy* kind = &self.kinds[turn.number].copy
        copy.dst = kind.dst + turn.dst + (scratch_end if turn.dst < 0 else lowest)
        copy.src = kind.src + turn.src + (scratch_end if turn.src < 0 else lowest)

    # Returns the plan of each kind of move, and its copy in `parts`.
    cdef list plan_moves(
        self, uintptr_t lowest, uintptr_t scratch_end, Copy* parts, bint is_to_run
    ):
        cdef list plans = []
        cdef size_t n
        for n in range(self.kinds.size()):
            parts[n] = self.kinds[n].copy
            self.place(self.kinds[n].example, lowest, scratch_end, &parts[n])
            if parts[n].shape.device == HOST:
                plans.append(plan_repeated_on_host(&parts[n], self.kinds[n].moves))
            elif is_to_run:
                plans.append(loaded_plan_on_device(&parts[n]))
            else:
                plans.append(plan_on_device(&parts[n]))
        return plans

    cdef int run(self, const Copy* copy, Options options) except -1:
        cdef uintptr_t scratch = 0
        owner = take_scratch(&scratch, self.scratch_bytes, copy.shape.device, options)
        try:
            self.take_steps(copy, scratch + self.scratch_bytes, options)
        finally:
            drop_scratch(owner, self.scratch_bytes, options)
        return 0

    cdef int take_steps(self, const Copy* copy, uintptr_t scratch_end, Options options) except -1:
        cdef uintptr_t lowest = lowest_byte(copy)
        cdef vector[Copy] parts = vector[Copy](self.kinds.size())
        cdef list plans = self.plan_moves(lowest, scratch_end, parts.data(), True)
        cdef int threads = useful_threads(count_bytes(&copy.shape))
        cdef Turn turn
        for kernel in self.kernels:
            (<InPlaceKernel>kernel).prepare(copy.shape.device)

        # From here on, nothing needs memory, compiles or runs Python, unless it may stop.
        defer_signals(not self.may_stop)
        try:
            for turn in self.turns:
                if turn.is_move:
                    self.place(turn, lowest, scratch_end, &parts[turn.number])
                    move(<Plan>plans[turn.number], &parts[turn.number], options)
                else:
                    (<InPlaceKernel>self.kernels[turn.number]).run(
                        <char*>lowest, <char*>scratch_end, options.queue, threads
                    )
                if self.may_stop:
                    PyErr_CheckSignals()
            if options.is_in_place:
                options.is_reordered = True
        finally:
            defer_signals(False)
        return 0

    cdef list steps(self, const Copy* copy, Options options):
        cdef vector[Copy] parts = vector[Copy](self.kinds.size())
        cdef size_t n, count = self.turns.size()
        plans = self.plan_moves(lowest_byte(copy), self.scratch_bytes, parts.data(), False)
        outline = Outline(count, count - len(self.kernels), self.scratch_bytes)
        found = [Step("in place", device_name(copy.shape.device), to_problem(&copy.shape), outline)]
        for n in range(parts.size()):
            found += (<Plan>plans[n]).steps(&parts[n], options)
        return list({str(step): step for step in found}.values())


cdef int useful_threads(int64_t nbytes) except -1:
    return min(<int64_t>host_plans.thread_count(), nbytes // BYTES_PER_THREAD + 1)


cdef int move(Plan plan, const Copy* copy, Options options) except -1:
    try:
        return plan.run(copy, options)
    except MemoryError:
        if copy.shape.device != HOST:
            raise
    # A thread's working memory ran out. The move's source is intact, and these loops need none.
    PLAIN_WALKER.copy_nest(
        copy.shape.axes, copy.shape.rank, copy.shape.itemsize, <char*>copy.dst, <char*>copy.src
    )
    return 0


cdef uintptr_t lowest_byte(const Copy* copy) noexcept:
    return min(dst_span(copy).start, src_span(copy).start)


cdef int simplify_at_zero(tuple axes, int device, Copy* copy) except -1:
    cdef View dst, src
    dst.address, dst.device, dst.ndim, dst.itemsize = 0, device, len(axes), 1
    src = dst
    for a, (extent, src_stride, dst_stride) in enumerate(axes):
        dst.shape[a] = src.shape[a] = extent
        dst.strides[a], src.strides[a] = dst_stride, src_stride
    simplify(&dst, &src, copy)
    return 0
