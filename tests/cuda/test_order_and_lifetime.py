"""Stream order, graph capture and the freeing of memory. These also run on a simulated driver."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import restride as rs
from restride._cuda import holds

pytestmark = pytest.mark.gpu

SIDE = 32
DATA = np.arange(SIDE * SIDE, dtype="i4").reshape(SIDE, SIDE)
PER_THREAD = 2
RELEASE_TIME = 0.1  # by which the thread that lets go of held memory has had several turns


def handle_of(stream):
    return stream.__cuda_stream__()[1]


def pooled(values, stream):
    return rs.asbuffer(values).to(0, stream=stream)


def foreign(gpu, values, place=0):
    block = gpu.block(place, values.reshape(-1).view("u1"))
    layout = rs.StridedLayout.dense(values.shape, values.itemsize)
    device = "cpu" if place == "pinned" else place
    return rs.NDBuffer.from_data(layout, block, block.address, values.dtype, device)


def values_of(buffer, stream):
    return buffer.to("cpu", stream=stream).as_numpy()


def settled_pool_bytes(gpu):
    gc.collect()
    gpu.synchronize()
    time.sleep(RELEASE_TIME)
    holds.release_finished()  # On a busy machine that thread may have had no turn.
    rs.NDBuffer.empty(1, "u1", 0, stream=0)  # An allocation frees what had to be put off.
    return gpu.pool_bytes()


@pytest.fixture(autouse=True)
def _load_kernels(gpu):
    """Loading one waits for the device, and so for a gate."""
    buffer = pooled(DATA, 0)
    buffer.copy_(buffer.T, stream=0, blocking=True)


@pytest.mark.parametrize("as_handles", [False, True])
@pytest.mark.parametrize("home", ["reader", "writer", "foreign"])
def test_a_write_waits_for_earlier_reads(gpu, home, as_handles):
    streams = reader, writer = gpu.stream(), gpu.stream()
    if as_handles:
        reader, writer = map(handle_of, streams)
    if home == "foreign":
        a = foreign(gpu, DATA)
    else:
        a = pooled(DATA, reader if home == "reader" else writer)
    a.copy_(pooled(DATA, 0), stream=writer, blocking=True)
    out, b = pooled(DATA * 0, reader), pooled(-DATA, writer)
    gate = gpu.gate(reader)
    rs.copy(out, a.T, stream=reader)
    rs.copy(a, b, stream=writer)
    assert gate.is_closed()
    gate.open_soon()
    gpu.finish(streams[1])
    assert np.array_equal(values_of(out, reader), DATA.T)
    assert np.array_equal(values_of(a, reader), -DATA)
    del a, b, out  # before their streams


def test_an_export_waits_for_earlier_reads(gpu):
    reader, consumer = gpu.stream(), gpu.stream()
    a, out, b = foreign(gpu, DATA), foreign(gpu, DATA * 0), foreign(gpu, -DATA)
    gate = gpu.gate(reader)
    rs.copy(out, a.T, stream=reader)
    a.__dlpack__(stream=handle_of(consumer))
    consumers_view = rs.NDBuffer.from_data(a.layout, a.data, a.data_ptr, "i4", 0)
    rs.copy(consumers_view, b, stream=consumer)
    gate.open_soon()
    gpu.finish(consumer)
    assert np.array_equal(values_of(out, reader), DATA.T)


def test_reads_do_not_wait_for_each_other(gpu):
    first, second = gpu.stream(), gpu.stream()
    a, outs = foreign(gpu, DATA), [foreign(gpu, DATA * 0) for _ in range(2)]
    gate = gpu.gate(first)
    rs.copy(outs[0], a.T, stream=first)
    rs.copy(outs[1], a.T, stream=second, blocking=True)
    assert gate.is_closed()


def random_view(rng, size):
    rows, columns = rng.integers(SIDE - size + 1, size=2)
    step, transposed = rng.choice([1, -1]), rng.random() < 0.5

    def view(array):
        part = array[rows : rows + size, columns : columns + size][::step]
        return part.T if transposed else part

    return view


def run_program(gpu, seed, is_gated):
    rng, owners = np.random.default_rng([40, seed]), [gpu.stream() for _ in range(3)]
    streams = [[owners[0], 0][seed % 2], handle_of(owners[1]), owners[2]]
    model = [DATA + 10_000 * n for n in range(5)]
    buffers = [pooled(model[n], streams[n]) for n in range(3)]
    buffers += [foreign(gpu, values) for values in model[3:]]
    pinned = [foreign(gpu, DATA * 0, "pinned") for _ in range(4)]
    downloads = []
    gates = [gpu.gate(streams[n]) for n in rng.permutation(3)[:2] if is_gated]
    for step in range(40):
        stream, (dst, src) = streams[rng.integers(3)], rng.integers(len(buffers), size=2)
        action = rng.choice(["copy", "replace", "upload", "download"], p=[0.6, 0.2, 0.1, 0.1])
        size = rng.choice([SIDE, rng.integers(1, SIDE)])
        to, of = random_view(rng, size), random_view(rng, size)
        if action == "copy":
            rs.copy(to(buffers[dst]), of(buffers[src]), stream=stream)
            to(model[dst])[...] = of(model[src]).copy()
        elif action == "replace":
            buffers[dst] = rs.contiguous(buffers[src][::-1], stream=stream)
            model[dst] = model[src][::-1].copy()
        elif action == "upload":
            rs.copy(buffers[dst], DATA - step, stream=stream, blocking=False)
            model[dst] = DATA - step
        elif len(downloads) < len(pinned):
            rs.copy(pinned[len(downloads)], buffers[src], stream=stream, blocking=False)
            downloads.append(model[src].copy())
    for n, gate in enumerate(gates, 1):
        gate.open_soon(0.01 * n)
    for n in rng.permutation(3):
        gpu.finish(owners[n])
    gpu.synchronize()
    for buffer, expected in [
        *zip(buffers, model, strict=True),
        *zip(pinned, downloads, strict=False),
    ]:
        assert np.array_equal(values_of(buffer, 0), expected), seed
    del buffer, buffers  # before their streams


def test_random_programs_on_three_streams_match_the_same_in_order(gpu, rounds):
    for seed in rounds(40):
        run_program(gpu, seed, False)  # loads the kernels
        run_program(gpu, seed, True)


@pytest.mark.parametrize("dropped", ["scratch", "buffer", "held buffer"])
def test_freeing_memory_of_the_default_stream_leaves_a_capture_intact(gpu, dropped):
    x, stream, other = foreign(gpu, DATA), gpu.stream(blocking=True), gpu.stream()
    before = settled_pool_bytes(gpu)
    buffer = pooled(DATA, 0)
    gpu.gate(other if dropped == "held buffer" else 0)
    if dropped == "scratch":
        rs.copy(x, x.T, stream=0)
    elif dropped == "held buffer":
        rs.copy(x, buffer, stream=other)
        buffer = None
    time.sleep(RELEASE_TIME)  # The releasing thread now looks only every 20 ms.
    gpu.synchronize()
    with gpu.capture(stream):
        if dropped == "buffer":
            buffer = None
        time.sleep(RELEASE_TIME)
    del buffer
    assert settled_pool_bytes(gpu) == before


@pytest.mark.parametrize("as_handle", [False, True])
def test_memory_dropped_while_its_stream_is_captured_is_not_leaked(gpu, as_handle):
    x, owner = foreign(gpu, DATA), gpu.stream()
    stream = handle_of(owner) if as_handle else owner
    before = settled_pool_bytes(gpu)
    buffer = pooled(DATA, stream)
    gate = gpu.gate(stream)
    rs.copy(x, x.T, stream=stream)
    with gpu.capture(owner) as graphs:
        gate.open()
        rs.copy(x, x.T, stream=stream)
        del buffer
        time.sleep(RELEASE_TIME)
    for _ in range(2):
        graphs[0].launch()
    assert np.array_equal(values_of(x, stream), DATA.T)
    graphs.clear()
    assert settled_pool_bytes(gpu) == before


@pytest.mark.parametrize("kept", [True, False])
def test_a_result_made_in_a_capture_replays_and_lasts_as_long_as_the_graph(gpu, kept):
    x, out, stream = foreign(gpu, DATA), foreign(gpu, DATA * 0), gpu.stream()
    before = settled_pool_bytes(gpu)
    with gpu.capture(stream) as graphs:
        result = rs.contiguous(x.T, stream=stream)
        rs.copy(out, result, stream=stream)
        result = result if kept else None
    for scale in (2, 3):
        bystander = pooled(DATA * 0, stream)
        rs.copy(x, DATA * scale, stream=stream)
        graphs[0].launch()
        assert np.array_equal(values_of(result if kept else out, stream), DATA.T * scale)
        assert not values_of(bystander, stream).any()
    del result, bystander
    graphs.clear()
    assert settled_pool_bytes(gpu) == before


def test_work_on_another_stream_leaves_a_capture_intact(gpu):
    captured, other = gpu.stream(), gpu.stream()
    rs.release_staging()
    large = np.arange(1 << 18, dtype="i4").reshape(512, 512)
    with gpu.capture(captured):
        buffer = pooled(large, other)
        buffer[:SIDE, :SIDE].copy_(buffer[:SIDE, :SIDE].T, stream=other, blocking=True)
        back = values_of(buffer, other)
        del buffer
    assert np.array_equal(back[:SIDE, :SIDE], large[:SIDE, :SIDE].T)


def test_a_stream_may_be_destroyed_once_its_buffers_are_dropped(gpu):
    other, out = gpu.stream(), foreign(gpu, DATA * 0)
    before = settled_pool_bytes(gpu)
    with gpu.bare_stream() as handle:
        buffer = pooled(DATA, handle)
        gpu.gate(other)
        rs.copy(out, buffer.T, stream=other)
        del buffer
    assert settled_pool_bytes(gpu) == before
    assert np.array_equal(values_of(out, other), DATA.T)


def producer(gpu, monkeypatch, values, stream):
    """An array with nothing but the CUDA array interface."""
    if not hasattr(gpu, "_cupy"):
        monkeypatch.setattr("restride._exchange.pointers.locate", lambda address: (2, 0))
    block = gpu.block(0, values.reshape(-1).view("u1"))
    interface = {"version": 3, "shape": values.shape, "typestr": values.dtype.str}
    interface.update(data=(block.address, False), stream=stream)
    return SimpleNamespace(__cuda_array_interface__=interface, block=block)


def test_a_result_keeps_no_handle_that_only_its_source_named(gpu, monkeypatch):
    stream, before = gpu.stream(), settled_pool_bytes(gpu)
    with gpu.bare_stream() as handle:
        result = rs.contiguous(producer(gpu, monkeypatch, DATA, handle), "F")
    assert np.array_equal(values_of(result, stream), DATA)
    del result
    assert settled_pool_bytes(gpu) == before


def test_an_interface_may_name_stream_0(gpu, monkeypatch):
    array, back = producer(gpu, monkeypatch, DATA, 0), DATA * 0
    rs.copy(back, array)
    assert np.array_equal(back, DATA)


def test_records_match_an_interface_that_names_no_fields(gpu, monkeypatch):
    records = DATA.view([("a", "i4"), ("b", "i4")])
    array, back = producer(gpu, monkeypatch, records, None), np.zeros_like(records)
    rs.copy(back, array)
    assert np.array_equal(back, records)
    rs.copy(array, records[::-1])
    assert np.array_equal(values_of(rs.asbuffer(array), 0).view(records.dtype), records[::-1])
    with pytest.raises(ValueError, match="cannot copy dtype"):
        rs.copy(np.zeros(records.shape, "i8"), array)


def test_a_result_outlives_the_thread_whose_own_stream_made_it(gpu):
    x, stream = foreign(gpu, DATA), gpu.stream()
    before = settled_pool_bytes(gpu)
    with ThreadPoolExecutor(1) as thread:
        gate = thread.submit(gpu.gate, PER_THREAD).result()
        result = thread.submit(rs.contiguous, x.T, stream=PER_THREAD).result()
        gate.open_soon()
    assert not gate.is_closed()
    assert np.array_equal(values_of(result, stream), DATA.T)
    del result
    assert settled_pool_bytes(gpu) == before


def test_a_thread_that_only_made_its_own_stream_wait_leaves_nothing_there(gpu):
    stream = gpu.stream()
    result = rs.contiguous(foreign(gpu, DATA).T, stream=stream)
    gate = gpu.gate(stream)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(rs.asbuffer, result, stream=PER_THREAD).result()
        gate.open_soon()
    assert not gate.is_closed()


def test_a_hold_counts_the_whole_buffer_that_a_slice_keeps_alive(gpu):
    """These buffers claim far more memory than they have, and only their first bytes are read."""
    stream, out, block = gpu.stream(), foreign(gpu, DATA), gpu.allocate(DATA.nbytes, 0)
    layout = rs.StridedLayout.dense((1 << 24, SIDE, SIDE), 4)

    def first_of_a_new_buffer():
        return rs.NDBuffer.from_data(layout, object(), block.address, "i4", 0)[0]

    gate = gpu.gate(stream)
    gate.open_soon()
    for _ in range(3):
        rs.copy(out, first_of_a_new_buffer(), stream=stream)
    assert not gate.is_closed()
