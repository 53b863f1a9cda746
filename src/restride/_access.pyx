# cython: auto_pickle=False
"""The context manager behind `restride._exchange.access.access`, which documents it."""

cimport cython

from restride._allocation cimport read_device
from restride._buffer cimport NDBuffer
from restride._import cimport adopt_as_buffer, producer_stream
from restride._ordering cimport Mark, protocol_handle
from restride._view cimport HOST


@cython.final
cdef class Access:
    cdef readonly tuple reads, writes
    cdef readonly object stream
    cdef int device
    cdef list producers

    def __cinit__(self, reads, writes, stream, device_id):
        cdef NDBuffer buffer
        self.stream = stream
        self.device = HOST if device_id is None else read_device(device_id)
        self.producers = []
        # Written arrays come first, so that the stream is the destination's.
        self.writes = tuple([self.add(array, "an output") for array in writes])
        self.reads = tuple([self.add(array, "an input") for array in reads])
        for buffer in self.writes:
            if buffer._readonly:
                raise ValueError(f"cannot write to the read-only {buffer!r}: pass a writable array")
        if self.device == HOST:
            self.stream = None
        else:
            protocol_handle(self.stream)  # raises if there is none

    cdef NDBuffer add(self, object array, str name):
        buffer = adopt_as_buffer(array, name, self.stream)
        if self.device == HOST:
            self.device = buffer._device
        elif buffer._device != HOST and buffer._device != self.device:
            raise ValueError(
                f"{name} is on cuda:{buffer._device}, but the work is on cuda:{self.device}: "
                "move the arrays to one GPU"
            )
        producer = producer_stream(array, buffer)
        if producer is not None:
            self.producers.append(producer)
            if self.stream is None:
                self.stream = producer.stream
        return buffer

    @property
    def device_id(self):
        return "cpu" if self.device == HOST else <object>self.device

    def __enter__(self):
        cdef NDBuffer buffer
        cdef Mark producer
        if self.device != HOST:
            for producer in self.producers:
                producer.share_capture(self.device, self.stream)
        for buffer in self.writes + self.reads:
            buffer.await_writes(self.device, self.stream)
        return self

    def __exit__(self, kind, error, traceback):
        cdef NDBuffer buffer
        cdef Mark producer
        # Even after an exception: some of the work may have been queued.
        for buffer in self.writes:
            buffer.record_write(self.device, self.stream)
        if self.device != HOST:
            for producer in self.producers:
                producer.follow(self.device, self.stream)
