# cython: binding=False
"""Hands host plans, and other compiled work, to the C++ engine and its threads."""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from cpython.pythread cimport PyThread_get_thread_ident
from libc.stdint cimport uintptr_t
from libcpp.vector cimport vector


cdef extern from "_cpu/native/run.hpp" namespace "restride" nogil:
    struct Cutting:
        int64_t* steps

    cppclass ConversionJob:
        ConversionJob(const Walker&, const ConversionNest&, Streaming) except +
        int64_t boxes
        Cutting grid, slabs
        bint streamed

    int swap_turn "restride::exchange_turn"(int)
    Plan read_plan(const int64_t*) except +
    vector[const Walker*] supported_walkers() except +
    int64_t run_program "restride::run"(
        const Program&, const Walker&, char*, const char*, int64_t, int, int64_t
    ) except +
    int64_t run_nest "restride::run"(
        const Walker&, const ConversionNest&, Streaming, int, int64_t
    ) except +
    int64_t count_pieces(int64_t, int)
    int64_t run_pieces "restride::run"(const DirectCopy&, int, int64_t) except +
    int64_t run_function "restride::run"(TaskFunction, const char*, const Tasks&, int64_t) except +
    int64_t run_work "restride::run"(ScratchTask, const void*, const Tasks&, int64_t) except +


cdef extern from "_cpu/native/system.hpp" namespace "restride" nogil:
    vector[int] process_cores() except +
    bint is_untouched(const void*)


cdef set deferring_threads = set()


cdef int defer_signals(bint defers) except -1:
    if defers:
        deferring_threads.add(PyThread_get_thread_ident())
    elif deferring_threads:
        deferring_threads.discard(PyThread_get_thread_ident())
    return 0


cdef int check_signals() except -1:
    if deferring_threads and PyThread_get_thread_ident() in deferring_threads:
        return 0
    return PyErr_CheckSignals()


def count_cores():
    """How many the process was given, or 0 if the system does not tell."""
    return process_cores().size()


cdef bint is_new_memory(const char* address) noexcept:
    return is_untouched(address)


def exchange_turn(int milliseconds):
    """Set the length of a turn, and return what it was. Tests shorten it."""
    return swap_turn(milliseconds)


def instruction_sets():
    """The instruction sets that this processor has, best last."""
    cdef const Walker* walker
    names = []
    for walker in supported_walkers():
        names.append(walker.name.decode())
    return tuple(names)


cdef const Walker* find_walker(str instruction_set) except NULL:
    return supported_walkers()[instruction_sets().index(instruction_set)]


def run_tasks(
    uintptr_t function, bytes arguments not None, int64_t count, int64_t longest_range, int threads
):
    """Call the C function `void (arguments, first, last)` on ranges that cover `count` tasks.

    Ctrl-C stops it between ranges. No thread is still at work when this returns or raises.
    """
    cdef const char* shared = arguments
    cdef Tasks tasks = Tasks(count, longest_range, threads, 0)
    cdef int64_t done = 0
    while done < count:
        check_signals()
        with nogil:
            done = run_function(<TaskFunction>function, shared, tasks, done)


cdef int run_tasks_to_the_end(
    ScratchTask function, const void* work, int64_t count, int threads, int64_t scratch_bytes
) except -1:
    cdef Tasks tasks = Tasks(count, count, min(threads, count), scratch_bytes)
    cdef int64_t done = 0
    try:
        with nogil:
            while done < count:
                done = run_work(function, work, tasks, done)
    except MemoryError:  # A turn fails only before it starts.
        function(work, done, count, NULL)
    return 0


cdef int run_in_pieces(DirectCopy copy, int64_t nbytes, int threads) except -1:
    cdef int64_t done = 0
    copy.pieces = count_pieces(nbytes, threads)
    while True:
        with nogil:
            done = run_pieces(copy, threads, done)
        if done == copy.pieces:
            return 0
        check_signals()


cdef int share_tasks(ScratchTask function, const void* work, Tasks tasks, int64_t nbytes) except -1:
    cdef int64_t done = run_work(function, work, tasks, 0) if nbytes <= MAX_BYTES_WITH_GIL else 0
    while done < tasks.count:
        with nogil:
            done = run_work(function, work, tasks, done)
        if done < tasks.count:
            check_signals()
    return 0


cdef int run_conversion(
    const Walker* walker, const ConversionNest* nest, int64_t nbytes, Streaming streaming,
    int threads
) except -1:
    cdef int64_t start = 0
    if nbytes <= MAX_BYTES_WITH_GIL:
        return run_nest(walker[0], nest[0], streaming, 1, start)
    while True:
        with nogil:
            start = run_nest(walker[0], nest[0], streaming, threads, start)
        if not start:
            return 0
        check_signals()


cdef tuple cut_conversion(const Walker* walker, const ConversionNest* nest, Streaming streaming):
    cdef unique_ptr[ConversionJob] owner
    owner.reset(new ConversionJob(walker[0], nest[0], streaming))
    job = owner.get()
    box = [n for n in job.grid.steps[:nest.rank]]
    slab = [n for n in job.slabs.steps[:nest.rank]]
    return job.boxes, tuple(box), tuple(slab), job.streamed


@cython.final
@cython.auto_pickle(False)
cdef class HostProgram:
    """The `as_integers` of a HostPlan, ready to run."""

    def __cinit__(self, vector[int64_t] integers, str instruction_set):
        self.walker = find_walker(instruction_set)
        self.program.reset(new Program(read_plan(integers.data())))

    cdef int run(self, char* dst, const char* src, int64_t nbytes, int threads) except -1:
        cdef const Program* program = self.program.get()
        cdef int64_t done = 0
        if nbytes <= MAX_BYTES_WITH_GIL:
            done = run_program(program[0], self.walker[0], dst, src, nbytes, threads, done)
        while done < program.boxes:
            with nogil:
                done = run_program(program[0], self.walker[0], dst, src, nbytes, threads, done)
            if done < program.boxes:
                check_signals()
        return 0
