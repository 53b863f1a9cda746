"""A stand-in for the CUDA driver with two GPUs, whose memory is the host's.

Its streams run nothing until something waits for them. So code that reuses staging memory too soon,
or reads a result too early, gets wrong bytes every time. It cannot be uninstalled.
"""

import ctypes
import struct
import sys
import threading
from collections import defaultdict, deque
from contextlib import contextmanager
from itertools import count
from math import prod
from types import SimpleNamespace

import numpy as np

from restride._cuda import driver, kernels, memory
from restride._cuda.launch import Function
from restride._engine import device_plans

OUT_OF_MEMORY, NOT_READY, STREAM_CAPTURE_IMPLICIT = 2, 600, 906
DESTROYED = -2
POINTER = ctypes.c_size_t


def memory_at(address, shape, strides):
    interface = {"version": 3, "typestr": "|u1", "data": (address, False)}
    interface.update(shape=shape, strides=strides)
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def put(address, value, kind=POINTER):
    kind.from_address(address).value = value


class Block:
    def __init__(self, gpu, place, size):
        self.bytes = np.full(size + 256, 0xEE, "u1")
        self.address = self.handle = self.bytes.ctypes.data + -self.bytes.ctypes.data % 256
        self.size, self._places = size, gpu.places
        gpu.places[self.address] = size, place

    def __del__(self):
        del self._places[self.address]

    def read(self):
        return memory_at(self.address, (self.size,), None).copy()


class Graph:
    def __init__(self, gpu, stream):
        self._gpu, self._stream = gpu, stream
        self.work, self.destructors, self.addresses = [], [], set()
        self.is_broken = False

    def launch(self):
        assert not self.addresses & self._gpu._pool.keys(), "the last launch left memory allocated"
        self._gpu._work[self._stream].extend(self.work)

    def __del__(self):
        def destroy(destructors=self.destructors):
            for function, argument in destructors:
                ctypes.CFUNCTYPE(None, POINTER)(function)(argument)

        self._gpu._work[self._stream].append((None, destroy))


class Gate:
    """Any wait opens it, since nothing runs until then."""

    def __init__(self, work):
        self._work, self._entry = work, (object(), lambda: None)
        work.append(self._entry)

    def is_closed(self):
        return self._entry in self._work

    def open(self):
        pass

    def open_soon(self, seconds=None):
        pass


class Stream:
    def __init__(self, handle):
        self.handle = handle

    def __cuda_stream__(self):
        return 0, self.handle


class SimulatedGpu:
    """The same interface as real_gpu.RealGpu."""

    device_count = 2

    def __init__(self):
        self.places = {}  # address: (size, "pinned" or a device's number)
        self.free_bytes = 1 << 62
        self._work = defaultdict(deque)
        self._events, self._plans, self._stream_devices, self._driver_blocks = {}, {}, {}, {}
        self._pool, self._captures, self._user_objects = {}, {}, {}
        self._blocking_streams = set()
        self._handles = count(16)
        self._local, self._running = threading.local(), threading.RLock()
        self._callbacks, self._failures = [], []
        # A real driver call never lets another Python thread in.
        sys.setswitchinterval(100)
        driver.require = lambda: None
        driver.current_device = lambda: 0
        driver.total_memory = lambda device: 16 << 30
        driver.primary_context = lambda device: device + 1
        driver.function_address = self._function_address
        driver.call = lambda name, *arguments: getattr(self, name)(*arguments)
        driver.raise_error = self._raise_failure
        kernels.load = self._load
        memory._core_stream = lambda device, stream: stream
        memory._resource_unless_pooled = lambda device: None
        device_plans.set_device_tuning(
            device_plans.device_tuning()._replace(box_copy_bytes=1 << 60, tile_copy_bytes=1 << 60)
        )

    def allocate(self, size, place):
        if size > self.free_bytes:
            raise MemoryError(f"no room for {size} bytes")
        return Block(self, {"managed": 0}.get(place, place), size)

    def block(self, place, data):
        block = self.allocate(data.size, place)
        memory_at(block.address, data.shape, None)[:] = data
        return block

    def stream(self, device=0, blocking=False):
        stream = Stream(next(self._handles))
        self._stream_devices[stream.handle] = device
        if blocking:
            self._blocking_streams.add(stream.handle)
        return stream

    @contextmanager
    def bare_stream(self):
        """A handle, which is destroyed on leaving."""
        yield (handle := self.stream().handle)
        self._stream_devices[handle] = DESTROYED

    def gate(self, stream):
        handle = getattr(stream, "handle", stream)
        return Gate(self._work[handle if handle > 2 else ("default", 0)])

    @contextmanager
    def capture(self, stream):
        """Gives a list, which has the graph afterwards."""
        self._captures[stream.handle] = Graph(self, stream.handle)
        try:
            yield (graphs := [])
        finally:
            graphs.append(self._captures.pop(stream.handle))
        assert not graphs[0].is_broken, "the capture was invalidated"

    def pool_bytes(self):
        self.synchronize()
        return sum(block.size for block in self._pool.values())

    def finish(self, stream):
        self._run(stream.handle)

    def synchronize(self):
        for key in list(self._work):
            self._run(key)

    @contextmanager
    def out_of_memory(self):
        self.free_bytes = 0
        try:
            yield
        finally:
            self.free_bytes = 1 << 62

    def _function_address(self, name):
        def call(*arguments):
            try:
                return getattr(self, name)(*arguments) or 0
            except Exception as error:
                self._failures.append(error)
                return 1

        count = getattr(self, name).__code__.co_argcount - 1
        self._callbacks.append(ctypes.CFUNCTYPE(ctypes.c_int, *[POINTER] * count)(call))
        return ctypes.cast(self._callbacks[-1], ctypes.c_void_p).value

    def _raise_failure(self, status):
        if status == OUT_OF_MEMORY:
            raise MemoryError
        raise RuntimeError("the simulated driver refused a call") from self._failures.pop()

    def _load(self, plan, device):
        handle = next(self._handles)
        self._plans[handle] = plan
        return Function(None, handle)

    @property
    def _contexts(self):
        return self._local.__dict__.setdefault("contexts", [0])

    def _key(self, stream):
        device = self._contexts[-1] - 1
        assert device == self._stream_devices.get(stream, device) >= 0, "wrong or no context"
        if stream <= 1 and self._forbids_legacy():
            self._break_captures("the legacy stream was used during a capture")
        return stream if stream > 2 else ("default", device)

    def _forbids_legacy(self):
        return bool(self._blocking_streams & self._captures.keys())

    def _break_captures(self, reason):
        for graph in self._captures.values():
            graph.is_broken = True
        raise AssertionError(reason)

    def _unsafe_call(self):
        if self._captures and not getattr(self._local, "mode", 0):
            self._break_captures("a call that is unsafe during a capture")

    def _queue(self, stream, action, marker=None):
        key = self._key(stream)
        work = self._captures[key].work if key in self._captures else self._work[key]
        work.append((marker, action))

    def _place(self, address, size=1):
        for start, (length, place) in list(self.places.items()):
            if start <= address < start + length:
                assert address + size <= start + length, "past the end of a block"
                return place
        return "pageable"

    def _run(self, key, until=None):
        work = self._work[key]
        with self._running:
            while work and (until is None or any(marker is until for marker, _ in list(work))):
                work.popleft()[1]()

    def _queue_copy(self, stream, dst, src, shape, dst_strides, src_strides):
        places = self._place(dst), self._place(src)

        def copy():
            assert (self._place(dst), self._place(src)) == places, "freed under queued work"
            memory_at(dst, shape, dst_strides)[...] = memory_at(src, shape, src_strides)

        self._queue(stream, copy)

    def cuCtxGetCurrent(self, out):
        put(out, self._contexts[-1])

    def cuCtxPushCurrent(self, context):
        self._contexts.append(context)

    def cuCtxPopCurrent(self, out=None):
        self._contexts.pop()

    def cuCtxGetDevice(self, out):
        put(out, self._contexts[-1] - 1, ctypes.c_int)

    def cuEventCreate(self, out, flags):
        put(out, handle := next(self._handles))
        self._events[handle] = self._contexts[-1], None, None

    def cuEventDestroy(self, event):
        pass

    def cuEventRecord(self, event, stream):
        assert self._events[event][0] == self._contexts[-1], "an event of another device"
        self._events[event] = self._contexts[-1], self._key(stream), (marker := object())
        self._queue(stream, lambda: None, marker)

    def cuEventQuery(self, event):
        self._unsafe_call()
        _, key, wanted = self._events[event]
        return NOT_READY * any(marker is wanted for marker, _ in self._work.get(key, ()))

    def cuEventSynchronize(self, event):
        self._unsafe_call()
        self._run(*self._events[event][1:])

    def cuStreamSynchronize(self, stream):
        self._unsafe_call()
        self._run(self._key(stream))

    def cuCtxSynchronize(self):
        self.synchronize()

    def cuStreamWaitEvent(self, stream, event, flags):
        awaited = self._events[event][1:]
        self._queue(stream, lambda: self._run(*awaited))

    def cuStreamGetCaptureInfo(self, stream, status, number, graph, nodes, count):
        if stream <= 1:
            return STREAM_CAPTURE_IMPLICIT * self._forbids_legacy()
        self.cuStreamIsCapturing(stream, status)
        for out in (number, graph) if stream in self._captures else ():
            if out:
                put(out, id(self._captures[stream]))
        return 0

    def cuStreamCreate(self, out, flags):
        put(out, self.stream(self._contexts[-1] - 1).handle)

    def cuUserObjectCreate(self, out, argument, function, references, flags):
        put(out, handle := next(self._handles))
        self._user_objects[handle] = function, argument

    def cuGraphRetainUserObject(self, graph, handle, references, flags):
        (found,) = (each for each in self._captures.values() if id(each) == graph)
        found.destructors.append(self._user_objects.pop(handle))

    def cuStreamGetCtx(self, stream, out):
        assert self._stream_devices[stream] != DESTROYED
        put(out, self._stream_devices[stream] + 1)

    def cuStreamIsCapturing(self, stream, out):
        put(out, self._key(stream) in self._captures, ctypes.c_int)

    def cuThreadExchangeStreamCaptureMode(self, mode):
        given = ctypes.c_int.from_address(mode)
        given.value, self._local.mode = getattr(self._local, "mode", 0), given.value

    def cuPointerGetAttributes(self, count, names, values, address):
        memory_type, _, range_start, range_size = (POINTER * 4).from_address(values)
        for start, (size, place) in list(self.places.items()):
            if start <= address < start + size:
                put(memory_type, 1 if place == "pinned" else 2, ctypes.c_uint)
                put(range_start, start)
                put(range_size, size)

    def cuMemcpyAsync(self, dst, src, size, stream):
        self._queue_copy(stream, dst, src, (size,), None, None)
        if "pageable" in (self._place(dst, size), self._place(src, size)):
            self._run(self._key(stream))

    def cuLaunchKernel(self, function, gx, gy, gz, bx, by, bz, shared, stream, arguments, extra):
        plan = self._plans[function]
        *pointers, rest = (POINTER * 3).from_address(arguments)
        dst, src = (POINTER.from_address(at).value for at in pointers)
        assert self._place(dst) == self._place(src) == self._contexts[-1] - 1, "wrong device"
        index = "i" if plan.index_bits == 32 else "q"
        head, loop = struct.Struct(f"=3{index}"), struct.Struct(f"=5{index}2I")
        units, unit_bytes, rank = head.unpack(ctypes.string_at(rest, head.size))
        loops = list(loop.iter_unpack(ctypes.string_at(rest + head.size, rank * loop.size)))
        for visits, *_, multiplier, shift in loops:
            for n in (visits - 1, visits, units - 1):
                assert ((n * multiplier >> 32) + n) >> shift == n // visits
        assert units == prod(fields[0] for fields in loops)
        assert (gx & 0xFFFFFFFF) == -(-units // (4 * (bx & 0xFFFFFFFF)))
        extents, _, _, src_strides, dst_strides, _, _ = zip(
            *loops, (unit_bytes, 1, 0, 1, 1, 0, 0), strict=True
        )
        for offset in (dst, src, *src_strides[:-1], *dst_strides[:-1]):
            assert offset % unit_bytes == 0, "misaligned"
        self._queue_copy(stream, dst, src, extents, dst_strides, src_strides)

    def cuMemAllocAsync(self, out, size, stream):
        if size > self.free_bytes:
            return OUT_OF_MEMORY
        block = self.allocate(size, self._contexts[-1] - 1)
        put(out, block.address)
        if (graph := self._captures.get(self._key(stream))) is None:
            self._unsafe_call()
            self._pool[block.address] = block
        else:
            graph.addresses.add(block.address)
            self._queue(stream, lambda: self._pool.update({block.address: block}))
        return 0

    def cuMemFreeAsync(self, address, stream):
        if (graph := self._captures.get(self._key(stream))) is None:
            self._unsafe_call()
        else:
            assert address in graph.addresses, "a graph frees only its own memory"
        self._queue(stream, lambda: self._pool.pop(address))

    def cuMemHostAlloc(self, size, flags):
        self._unsafe_call()
        return self._keep(self.allocate(size, "pinned"))

    def cuMemAlloc(self, size):
        self._unsafe_call()
        return self._keep(self.allocate(size, self._contexts[-1] - 1))

    def _keep(self, block):
        self._driver_blocks[block.address] = block
        return block.address

    def cuMemFree(self, address):
        self._unsafe_call()
        del self._driver_blocks[address]

    cuMemFreeHost = cuMemFree
