# cython: auto_pickle=False
"""Makes a batch one launch, and gets its table to the GPU."""

from libc.stdint cimport int64_t, uint32_t
from libc.string cimport memcpy

from restride._base.view cimport Span
from restride._batch.bands cimport cut_into_bands
from restride._batch.table cimport Table, kArgumentTableBytes, kThreads
from restride._cuda.launch cimport linear_launch
from restride._cuda.staging cimport Ring, Slot, ring_for
from restride._engine.allocation cimport allocate

from restride._cuda import batch_kernels
from restride._engine.route import transfer_tuning


cdef extern from "_cuda/include/batch_table.cuh" namespace "restride::batch" nogil:
    struct Arguments:
        uint64_t table, veto, stamp
        uint32_t groups, headings
        uint64_t small_table[1]

    struct Stretch:
        uint64_t address, count
        uint64_t words[1]


cdef enum:
    BAND_BYTES = 2 << 20  # well within the L2 cache

cdef object WRITE_TABLE = batch_kernels.Program("WriteTable")


cdef int launch(object program, Queue queue, unsigned blocks, void* arguments) except -1:
    function = batch_kernels.load(program, queue.device)
    return queue.start(function, linear_launch(blocks, kThreads), &arguments)


cdef int run_on_device(Batch batch, Queue queue, Veto veto) except -1:
    if batch.groups.empty():
        return 0
    cut_into_bands(batch, BAND_BYTES)
    cdef Table table = Table.__new__(Table, queue.device, batch.groups.size())
    cdef size_t i
    for i in range(batch.groups.size()):
        table.add(&batch.groups[i])
    cdef Arguments arguments
    arguments.table, arguments.veto, arguments.stamp = 0, veto.address, veto.stamp
    arguments.groups = table.headings.size()
    arguments.headings = table.close()
    cdef int64_t size = table.words.size() * 8
    program = table.program()
    if size <= kArgumentTableBytes:
        memcpy(arguments.small_table, table.words.data(), size)
        return launch(program, queue, table.blocks, &arguments)

    cdef Ring ring = None
    cdef Slot slot
    cdef uintptr_t address
    cdef bint is_capturing = queue.is_capturing()
    tuning = transfer_tuning()
    if is_capturing or size > tuning.max_chunk_bytes:
        owner = allocate(&address, size, queue.device, queue.stream, None, None)
    else:
        ring = ring_for(queue, False, size, tuning, None)
        slot = ring.take(queue, True, True, None)
        address = slot.address
    try:
        if is_capturing:
            write_table(table, address, queue)
        else:
            upload_table(table, address, queue, tuning)
        arguments.table = address
        return launch(program, queue, table.blocks, &arguments)
    finally:
        if ring is None:
            queue.hold_memory((owner,), size, Span(0, 0))
        else:
            ring.give_back(slot, queue)


cdef int upload_table(Table table, uintptr_t address, Queue queue, tuning) except -1:
    cdef int64_t done = 0, size = table.words.size() * 8
    cdef int64_t part = min(size, <int64_t>tuning.max_chunk_bytes)
    cdef Ring ring = ring_for(queue, True, part, tuning, None)
    while done < size:
        part = min(part, size - done)
        slot = ring.take(queue, True, True, None)
        try:
            memcpy(<void*>slot.address, <char*>table.words.data() + done, part)
            queue.copy_bytes(address + done, slot.address, part)
        finally:
            ring.give_back(slot, queue)
        done += part
    return 0


cdef int write_table(Table table, uintptr_t address, Queue queue) except -1:
    cdef Stretch stretch
    cdef size_t done = 0
    while done < table.words.size():
        stretch.address = address + done * 8
        stretch.count = min(table.words.size() - done, <size_t>kArgumentTableBytes // 8)
        memcpy(stretch.words, &table.words[done], stretch.count * 8)
        launch(WRITE_TABLE, queue, 1, &stretch)
        done += stretch.count
    return 0
