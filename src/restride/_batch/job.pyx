# cython: auto_pickle=False
"""Runs a checked batch: orders its streams, takes any snapshots, and sends each group its way."""

cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uintptr_t
from libc.string cimport memcpy
from libcpp.vector cimport vector

from restride._base.view cimport HOST, Span, is_empty, span_of
from restride._batch.arrays cimport head_words
from restride._batch.groups cimport CONSTANT, Sketch, group_converts, kDst, kUnlisted, through_block
from restride._batch.on_host cimport run_on_host
from restride._buffer.order cimport (
    FINISHED, QUEUED, UNTOUCHED, Order, Progress, is_settled, operand_at, order_of, stream_for,
)
from restride._buffer.pipeline cimport refuse_capture
from restride._cuda.launch cimport Queue
from restride._engine.allocation cimport allocate
from restride._engine.plan cimport fields_to_write

cdef enum:
    SNAPSHOT_ALIGNMENT = 64

cdef list usual_runner = []


@cython.final
@cython.internal
cdef class Party:
    """The arrays of the work on one device."""

    cdef int device
    # The head of each operand, with the span of its view as a single item.
    cdef vector[int64_t] written, read
    cdef Order order  # None until it has begun
    # Foreign arrays that share a ledger need ordering only once. The rest are just kept alive.
    cdef PyObject* last_ledgers[2]
    cdef list kept
    cdef int64_t kept_bytes

    cdef int add(self, const Operand* operand, bint is_written) except -1:
        cdef vector[int64_t]* words = &self.written if is_written else &self.read
        cdef bint is_ordered = (
            operand.is_foreign and operand.view.device != HOST
            and operand.ledger == self.last_ledgers[is_written]
        )
        if is_ordered and operand.owner == <PyObject*>None:
            return 0
        cdef Span span = Span(0, 0) if is_empty(&operand.view) else span_of(&operand.view)
        if is_ordered:
            self.kept.append(<object>operand.owner)
            self.kept_bytes += span.end - span.start
            return 0
        self.last_ledgers[is_written] = operand.ledger
        cdef size_t start = words.size()
        words.resize(start + head_words(operand))
        cdef Operand* head = <Operand*>(words.data() + start)
        memcpy(<void*>head, operand, head_words(operand) * sizeof(int64_t))
        head.view.ndim, head.view.address, head.view.itemsize = 0, span.start, span.end - span.start
        return 0

    cdef int begin(self, stream) except -1:
        cdef Operand model
        cdef size_t n, words = head_words(&model), written = self.written.size() // words
        self.written.insert(self.written.end(), self.read.begin(), self.read.end())
        order = order_of(<const Operand*>self.written.data(), self.written.size() // words, written)
        order.spacing = words * sizeof(int64_t)
        for n in range(order.count if stream is None and self.device != HOST else 0):
            if operand_at(order, n).view.device == self.device:
                if (stream := stream_for(operand_at(order, n), None)) is not None:
                    break
        order.begin(self.device, stream)
        self.order = order
        return 0

    cdef int end(self, Progress progress) except -1:
        try:
            if progress == QUEUED and self.kept:
                self.order.queue.hold_memory((self.kept,), self.kept_bytes, Span(0, 0))
        finally:
            self.order.end(progress)
        return 0


cdef Job new_job(object stream, object blocking):
    cdef Job job = Job.__new__(Job)
    job.stream, job.blocking, job.direct = stream, blocking, Batch.__new__(Batch)
    return job


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Job:
    cdef int involve(self, const Operand* operand, int device, bint is_written) except -1:
        cdef bint is_free = operand.view.device == HOST and is_settled(operand)
        if is_free and device == HOST and self.parties is None:
            self.works_on_host = True
            return 0
        if self.last_party is None or (<Party>self.last_party).device != device:
            turn_to(self, device)
        self.crosses |= operand.view.device != device
        if is_free and (device == HOST or not is_written):
            return 0
        return (<Party>self.last_party).add(operand, is_written)

    cdef int add(self, Group* group, const Operand* dst, bint is_endangered) except -1:
        if is_endangered and self.endangered is None:
            self.endangered = Batch.__new__(Batch)
        cdef Batch batch = self.endangered if is_endangered else self.direct
        fields = None if group_converts(group[0]) else fields_to_write(dst)
        if fields is None:
            return batch.add(group) if group.listed == kUnlisted else batch.append(group)
        # The item may be several records.
        group.axes[group.rank].extent = group.itemsize // dst.view.itemsize
        group.axes[group.rank].strides[:] = [dst.view.itemsize, dst.view.itemsize, 0, 0]
        group.rank += 1
        cdef Group field
        cdef uintptr_t offset
        for offset, size in fields:
            field = group[0]
            field.itemsize = size
            field.origins[0] += offset
            field.origins[1] += offset
            batch.append(&field)
        return 0

    cdef int run(self) except -1:
        self.direct.close()
        cdef bint waits = self.crosses if self.blocking is None else self.blocking
        if self.parties is None:
            if self.endangered is None:
                return run_on_host(self.direct, False)
            turn_to(self, HOST)
        if self.endangered is not None:
            self.endangered.close()
        cdef Progress progress = UNTOUCHED
        cdef Party party
        cdef list snapshots = []
        try:
            for party in self.parties.values():
                party.begin(self.stream)
                if party.device != HOST and (waits or self.crosses or len(self.parties) > 1):
                    refuse_capture(party.order.queue)
            progress = QUEUED
            try:
                if self.endangered is not None and not self.endangered.groups.empty():
                    take_snapshots(self, snapshots, waits)
                run_groups(self, self.direct, waits)
            finally:
                # After an interrupt too, as part of the work may be queued.
                for queue, owner, size in snapshots:
                    if queue is not None:
                        (<Queue>queue).hold_memory((owner,), size, Span(0, 0))
                if waits:
                    wait_for_queues(self)
                    progress = FINISHED
        finally:
            for party in self.parties.values():
                if party.order is not None:
                    party.end(progress)
        return 0


# Makes that device's party the last one.
cdef int turn_to(Job job, int device) except -1:
    cdef Party party
    if job.parties is None:
        job.parties = {}
        if job.works_on_host:
            turn_to(job, HOST)
    if (party := job.parties.get(device)) is None:
        party = job.parties[device] = Party.__new__(Party)
        party.device, party.kept = device, []
    job.last_party = party
    return 0


cdef int wait_for_queues(Job job) except -1:
    cdef Party party
    for party in job.parties.values():
        if party.device != HOST:
            party.order.queue.wait()
    return 0


cdef inline int working_device(const Group* group) noexcept:
    return max(group.devices[1], HOST) if group.devices[0] == HOST else group.devices[0]


cdef inline Queue queue_on(Job job, int device):
    return (<Party>job.parties[device]).order.queue


# Copies the endangered sources to new memory, and adds the copies from there to the direct ones.
cdef int take_snapshots(Job job, list snapshots, bint waits) except -1:
    cdef Batch first = Batch.__new__(Batch)
    cdef uintptr_t address
    cdef int64_t size
    cdef Queue queue
    for device in job.parties:
        if size := split_at_snapshots(job, device, 0, None):
            queue = queue_on(job, device)
            stream = None if queue is None else queue.stream
            owner = allocate(&address, size, device, stream, None, None)
            snapshots.append((queue, owner, size))
            split_at_snapshots(job, device, address, first)
    run_groups(job, first, waits)
    return wait_for_queues(job) if len(job.parties) > 1 else 0


# Returns the size of that device's snapshots, and with `first` None does no more.
cdef int64_t split_at_snapshots(Job job, int device, uintptr_t address, Batch first) except -1:
    cdef Sketch there, onward
    cdef const Group* group
    cdef int64_t size = 0
    cdef size_t i
    for i in range(job.endangered.groups.size()):
        group = &job.endangered.groups[i]
        if working_device(group) == device:
            size += through_block(
                group, kDst, group.converts_on == group.devices[1] != device, address + size,
                device, device, &there, &onward
            )
            size += -size % <int64_t>SNAPSHOT_ALIGNMENT
            if first is not None:
                first.append(&there.group)
                job.direct.append(&onward.group)
    return size


cdef inline int source_device(const Group* group) noexcept:
    return group.devices[0] if group.devices[1] == CONSTANT else group.devices[1]


# Runs the groups between each two devices together, and uses the batch up.
cdef int run_groups(Job job, Batch batch, bint waits) except -1:
    cdef Batch lane = Batch.__new__(Batch)
    cdef size_t i, left
    cdef int dst, src
    while not batch.groups.empty():
        dst, src = batch.groups[0].devices[0], source_device(&batch.groups[0])
        lane.groups.clear()
        lane.groups.swap(batch.groups)
        left = 0
        for i in range(lane.groups.size()):
            if lane.groups[i].devices[0] == dst and source_device(&lane.groups[i]) == src:
                if left < i:
                    lane.groups[left] = lane.groups[i]
                left += 1
            else:
                batch.groups.push_back(lane.groups[i])
        lane.groups.resize(left)
        if dst == src == HOST:
            run_on_host(lane, False)
            continue
        if not usual_runner:
            from restride._batch.bus import Runner
            usual_runner.append(Runner())
        runner = <GpuRunner>usual_runner[0] if job.runner is None else job.runner
        runner.run(lane, queue_on(job, working_device(&lane.groups[0])), waits)
    return 0
