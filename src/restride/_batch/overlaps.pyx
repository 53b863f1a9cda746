# cython: auto_pickle=False, cdivision=True
"""Checks many arrays against each other, in about n log n.

Sorting their spans parts most of them. Those whose spans interleave, such as the columns or blocks
of one matrix, are parted in turn by their addresses modulo one of their strides. What is left goes
to the exact test, pair by pair.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals
from libcpp.pair cimport pair

from restride._base.checked cimport magnitude
from restride._base.view cimport View, is_empty, span_of
from restride._engine.check cimport file_map_behind

from restride._engine.overlap import MappedFiles, may_share

cdef enum:
    MAX_PERIODS = 16
    # Past this many pairs, a snapshot of the sources costs less than their exact tests.
    MAX_EXACT_READS = 16

ctypedef vector[const Footprint*] Cluster
ctypedef const Footprint* Member
ctypedef pair[uintptr_t, Member] Placed

cdef extern from "_batch/sorting.hpp" namespace "restride":
    void sort_by_first(vector[Placed]& items) except +


@cython.final
@cython.no_gc
@cython.freelist(4)
cdef class Overlaps:
    cdef int add(self, const Operand* array, Py_ssize_t position, bint is_written) except -1:
        if is_empty(&array.view):
            return 0
        cdef Span span = span_of(&array.view)
        cdef uintptr_t shift
        add_footprint(self, &array.view, span, position, is_written)
        if (is_written or self.files is not None) and (mapped := file_map_behind(array.owner)):
            self.files = self.files or MappedFiles()
            if shift := self.files.shift(<object>mapped, is_written):
                span = Span(span.start + shift, span.end + shift)
                add_footprint(self, &array.view, span, position, is_written)
        return 0

    cdef int settle(self) except -1:
        cdef vector[Cluster] pending
        cdef Cluster cluster
        cdef size_t i
        if self.footprints.size() < 2:
            return 0
        pending.resize(1)
        pending[0].resize(self.footprints.size())
        for i in range(self.footprints.size()):
            pending[0][i] = &self.footprints[i]
        while self.clash is None and not pending.empty():
            cluster.swap(pending.back())
            pending.pop_back()
            if not (part_somehow(self, cluster, pending) or settle_reads(self, cluster, pending)):
                self.clash = find_clash(self, cluster)
        return 0


cdef inline int add_footprint(
    Overlaps overlaps, const View* view, Span span, Py_ssize_t position, bint is_written
) except -1:
    if is_written:
        overlaps.written.start = min(overlaps.written.start or span.start, span.start)
        overlaps.written.end = max(overlaps.written.end, span.end)
    elif span.end <= overlaps.written.start or overlaps.written.end <= span.start:
        return 0
    # Written in place, since a processor stalls on copying what it has only just put together.
    overlaps.footprints.emplace_back()
    cdef Footprint* added = &overlaps.footprints.back()
    added.span.start, added.span.end, added.itemsize = span.start, span.end, view.itemsize
    added.first_axis, added.is_written, added.position = overlaps.steps.size(), is_written, position
    cdef int a
    for a in range(view.ndim):
        if view.shape[a] > 1 and view.strides[a]:
            overlaps.steps.emplace_back()
            overlaps.steps.back().extent = view.shape[a]
            overlaps.steps.back().stride = magnitude(view.strides[a])
            added.rank += 1
    return 0


cdef bint part_somehow(Overlaps overlaps, Cluster& cluster, vector[Cluster]& parts) except -1:
    if part(overlaps, cluster, 0, parts):
        return True
    cdef vector[int64_t] tried
    cdef Member member
    cdef int64_t period, earlier
    cdef int a
    for member in cluster:
        for a in range(member.rank):
            period = overlaps.steps[member.first_axis + a].stride
            for earlier in tried:
                if earlier == period:
                    break
            else:
                if part(overlaps, cluster, period, parts):
                    return True
                tried.push_back(period)
                if tried.size() == MAX_PERIODS:
                    return False
    return False


# How many consecutive addresses hold a footprint: modulo `period`, unless that is 0.
cdef inline uintptr_t width_of(Overlaps overlaps, Member member, uintptr_t period) noexcept:
    if period == 0:
        return member.span.end - member.span.start
    cdef uintptr_t width = member.itemsize
    cdef const Step* step
    cdef int a
    for a in range(member.rank):
        step = &overlaps.steps[member.first_axis + a]
        if <uintptr_t>step.stride % period:
            width += (step.extent - 1) * step.stride
    return width


# Whether the cluster falls into parts that cannot meet. Those still in doubt go to `parts`.
cdef bint part(
    Overlaps overlaps, Cluster& cluster, uintptr_t period, vector[Cluster]& parts
) except -1:
    cdef vector[Placed] placed
    cdef Member member
    cdef uintptr_t start, end = 0
    placed.reserve(cluster.size())
    for member in cluster:
        start = member.span.start % period if period else member.span.start
        placed.push_back(Placed(start, member))
        if period:
            # What reaches past the period's end comes round to its start.
            end = max(end, max(start + width_of(overlaps, member, period), period) - period)
    sort_by_first(placed)

    cdef vector[size_t] cuts
    cdef size_t i, count = placed.size()
    for i in range(count):
        if placed[i].first >= end:
            cuts.push_back(i)
        end = max(end, placed[i].first + width_of(overlaps, placed[i].second, period))
    if cuts.size() < 2:
        return False
    cuts.push_back(cuts[0] + count)
    cdef size_t k
    cdef bint has_write
    for k in range(cuts.size() - 1):
        if cuts[k + 1] - cuts[k] > 1:
            parts.push_back(Cluster())
            has_write = False
            for i in range(cuts[k], cuts[k + 1]):
                parts.back().push_back(placed[i % count].second)
                has_write |= placed[i % count].second.is_written
            if not has_write:
                parts.pop_back()
    return True


# Whether the cluster had sources. If so, its destinations go to `parts`.
cdef bint settle_reads(Overlaps overlaps, Cluster& cluster, vector[Cluster]& parts) except -1:
    cdef Cluster reads, writes
    cdef Member read, write
    for read in cluster:
        if read.is_written:
            writes.push_back(read)
        else:
            reads.push_back(read)
    cdef bint is_exact = reads.size() * writes.size() <= MAX_EXACT_READS
    for read in reads:
        for write in writes:
            if not is_exact or may_meet(overlaps, read, write):
                if overlaps.endangered.size() <= <size_t>read.position:
                    overlaps.endangered.resize(read.position + 1)
                overlaps.endangered[read.position] = True
                break
    if writes.size() > 1 and not reads.empty():
        parts.push_back(writes)
    return not reads.empty()


cdef object find_clash(Overlaps overlaps, Cluster& cluster):
    cdef vector[Placed] placed
    cdef Member first, second
    cdef size_t i, j
    for first in cluster:
        placed.push_back(Placed(first.span.start, first))
    sort_by_first(placed)
    for i in range(placed.size()):
        PyErr_CheckSignals()
        first = placed[i].second
        for j in range(i + 1, placed.size()):
            second = placed[j].second
            if second.span.start >= first.span.end:
                break
            if first.position != second.position and may_meet(overlaps, first, second):
                return sorted((first.position, second.position))
    return None


cdef bint may_meet(Overlaps overlaps, Member first, Member second) except -1:
    cdef Cluster both
    cdef vector[Cluster] parts
    both.push_back(first)
    both.push_back(second)
    if part_somehow(overlaps, both, parts):
        return False
    return may_share(as_items(overlaps, first), as_items(overlaps, second))


cdef tuple as_items(Overlaps overlaps, Member member):
    cdef const Step* steps = overlaps.steps.data() + member.first_axis
    extents = [steps[a].extent for a in range(member.rank)]
    strides = [steps[a].stride for a in range(member.rank)]
    return member.span.start, member.itemsize, extents, strides
