"""restride beside the frameworks' allocators, streams and processes, on a real GPU."""

import contextlib
import os
import subprocess
import sys
import time

import numpy as np
import pytest
from support.gate import Gate

import restride as rs
from restride._cuda import holds

pytestmark = pytest.mark.gpu
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

VIEWS = {"columns": lambda x: x[:, :8], "transposed": lambda x: x.T}


def run_script(script, **variables):
    command, variables = [sys.executable, "-c", script], os.environ | variables
    result = subprocess.run(command, capture_output=True, text=True, env=variables, timeout=50)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("stream_is_given", [False, True])
def test_a_loop_that_runs_ahead_holds_no_more_than_torch_would(view, stream_is_given):
    import torch

    x, stream = torch.ones(2048, 2048, device="cuda"), torch.cuda.Stream()

    def peak(contiguous):
        contiguous(VIEWS[view](x + 1))
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        gate = Gate(torch.cuda.current_stream())
        gate.open_soon(1)
        for _ in range(20):
            contiguous(VIEWS[view](x + 1))
        gate.open()
        return torch.cuda.max_memory_allocated()

    torchs = peak(torch.Tensor.contiguous)
    assert peak(lambda a: rs.contiguous(a, stream=stream if stream_is_given else None)) <= torchs


def test_a_loop_of_batches_that_runs_ahead_holds_no_large_tensor():
    import torch

    x = torch.ones(1024, 1024, device="cuda")
    rs.stack([(x + n)[:8] for n in range(3)])
    torch.cuda.synchronize()
    before = torch.cuda.memory_allocated()
    Gate(0).open_soon(1)
    for _ in range(10):
        rs.stack([(x + n)[:8] for n in range(3)])
    assert torch.cuda.memory_allocated() < before + x.nbytes


def test_a_loop_that_runs_ahead_holds_no_more_than_cupy_would():
    import cupy

    x, pool = cupy.ones((2048, 2048), "f4"), cupy.get_default_memory_pool()
    rs.contiguous((x + 1)[:, :8])
    before = pool.used_bytes()
    Gate(0).open_soon(1)
    for _ in range(20):
        rs.contiguous((x + 1)[:, :8])
    assert pool.used_bytes() <= before


def test_views_of_temporaries_hold_a_bounded_amount():
    import torch

    bound = torch.cuda.get_device_properties(0).total_memory // 16
    x, out = torch.ones(bound // 4, dtype=torch.uint8, device="cuda"), torch.ones(8).byte().cuda()
    rs.copy(out, (x + 1)[:8])
    torch.cuda.reset_peak_memory_stats()
    Gate(0).open_soon(1)
    for _ in range(12):
        rs.copy(out, rs.asbuffer((x + 1)[:8]))
    assert torch.cuda.max_memory_allocated() < bound + 4 * x.nbytes
    del x
    torch.cuda.empty_cache()


@pytest.mark.parametrize("borrower", ["torch", "cupy"])
def test_memory_that_a_framework_has_only_borrowed_is_held(borrower):
    import cupy

    module, home = pytest.importorskip(borrower), cupy.cuda.Stream(non_blocking=True)
    out = module.from_dlpack(cupy.zeros(1000, "i4"))
    borrowed = module.from_dlpack(rs.asbuffer(np.full(1000, 7, "i4")).to(0, stream=home))
    gate = Gate(0)
    rs.copy(out, borrowed)
    del borrowed
    gate.open_soon(0.3)
    rs.asbuffer(np.full(1000, -1, "i4")).to(0, stream=home)  # The pool would reuse the memory.
    assert set(out.tolist()) == {7}


def test_a_tensor_of_the_default_stream_outlives_a_copy_on_a_side_stream():
    import torch

    side, out = torch.cuda.Stream(), torch.zeros(1 << 16, device="cuda")
    x = torch.full_like(out, 7)
    torch.cuda.synchronize()
    gate = Gate(side)
    with torch.cuda.stream(side):
        rs.copy(out, x)
    del x
    gate.open_soon()
    torch.full_like(out, -1)
    torch.cuda.synchronize()
    assert (out == 7).all()


@pytest.mark.parametrize("dropped_in_capture", [False, True])
def test_a_much_used_view_keeps_its_tensor_for_queued_work_and_no_longer(gpu, dropped_in_capture):
    import torch

    stream, writer = gpu.stream(), gpu.stream()
    outs = [rs.asbuffer(torch.zeros(1 << 16, device="cuda")) for _ in range(2)]
    holds.wait_for_all()  # Those of an earlier test would count.
    before = torch.cuda.memory_allocated()
    views = [rs.asbuffer(torch.full((1 << 16,), 7.0, device="cuda")) for _ in outs]
    other = rs.asbuffer(np.zeros(1 << 16, "f4")).to(0, stream=writer)
    for _ in range(3):
        rs.copy(outs[0], views[0], stream=stream)
        rs.copy(outs[1], views[1], stream=stream)
    gpu.synchronize()
    time.sleep(0.1)  # for the holds of the first calls to end
    gate = gpu.gate(stream)
    rs.copy(outs[0], views[0], stream=stream)
    rs.copy(outs[1], views[1], stream=stream)
    rs.copy(views[1], other, stream=writer)
    with gpu.capture(stream) if dropped_in_capture else contextlib.nullcontext():
        views.clear()
    gate.open_soon()
    torch.full((1 << 16,), -1.0, device="cuda")
    for out in outs:
        assert set(out.to("cpu", stream=stream).as_numpy()) == {7}
    rs.copy(*outs, stream=stream)
    gpu.synchronize()
    time.sleep(0.2)
    assert torch.cuda.memory_allocated() == before


def test_a_jax_array_can_be_donated_straight_after_a_copy():
    import cupy

    jax = pytest.importorskip("jax")
    step = jax.jit(lambda state: state + 1, donate_argnums=0)
    state, out = step(jax.numpy.zeros(1 << 16, "int32")), cupy.zeros(1 << 16, "i4")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for value in (1, 2, 3):
            Gate(stream).open_soon()
            rs.copy(out, state)
            state = step(state).block_until_ready()
            assert set(out.tolist()) == {value}


@pytest.mark.parametrize("kind", ["managed_array", "mapped_array"])
@pytest.mark.parametrize("through", ["copy", "slice", "from_numpy"])
def test_numbas_arrays_in_host_memory_are_read_after_their_stream(kind, through):
    import cupy

    cuda = pytest.importorskip("numba.cuda")
    stream, sevens, out = cuda.stream(), cupy.full(1000, 7, "i4"), np.zeros(1000, "i4")
    array = getattr(cuda, kind)(1000, "i4", stream=stream)
    array[:] = 0
    with cupy.cuda.Stream.from_external(stream):
        target = cupy.ndarray(1000, "i4", cupy.asarray(array).data)
        cupy.multiply(sevens, 0, out=target)
        cupy.cuda.Device().synchronize()
        Gate(stream).open_soon()
        cupy.multiply(sevens, 1, out=target)
    views = {"copy": lambda a: a, "slice": lambda a: a[::-1], "from_numpy": rs.NDBuffer.from_numpy}
    rs.copy(out, views[through](array))
    assert set(out) == {7}


def test_numbas_records_on_its_default_stream_reach_the_host():
    cuda = pytest.importorskip("numba.cuda")
    records = np.arange(20, dtype="i4").view([("a", "i4"), ("b", "i4")])
    back = np.zeros_like(records)
    rs.copy(back, cuda.to_device(records, stream=cuda.default_stream()))
    assert np.array_equal(back, records)


@pytest.mark.parametrize("framework", ["torch", "cupy"])
def test_a_view_outlives_the_external_stream_that_it_was_made_under(framework):
    script = f"""
import warnings, cupy, numpy, restride as rs, {framework} as framework
warnings.simplefilter("ignore", DeprecationWarning)
runtime = cupy.cuda.runtime
x, written = framework.from_dlpack(cupy.arange(6)), rs.NDBuffer.empty(6, "i8", 0, stream=0)
handle = runtime.streamCreate()
stream = framework.cuda.ExternalStream(handle)
with stream if framework is cupy else framework.cuda.stream(stream):
    view = rs.asbuffer(x)
    rs.copy(written, x)
runtime.deviceSynchronize()
runtime.streamDestroy(handle)
for buffer in view, written:
    print(*buffer.to("cpu", stream=0).as_numpy())
"""
    assert run_script(script) == "0 1 2 3 4 5\n" * 2


def test_per_thread_default_streams_and_a_thread_that_has_ended():
    script = """
import threading, cupy, restride as rs
buffer, results = rs.asbuffer(cupy.arange(6).reshape(2, 3)), []
def work():
    results.append(rs.contiguous(buffer.T, stream=cupy.cuda.get_current_stream()))
for _ in range(3):
    thread = threading.Thread(target=work)
    thread.start()
    thread.join()
    out = cupy.zeros((3, 2), "i8")
    rs.copy(out, results.pop())
    cupy.cuda.Device().synchronize()
    threading.Event().wait(0.1)
    print(*(out + 0).get().flat)
"""
    names = "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"
    assert run_script(script, **dict.fromkeys(names, "1")) == "0 3 1 4 2 5\n" * 3


def test_a_forked_child_is_told_to_use_spawn():
    script = """
import os, warnings, numpy, restride as rs
warnings.simplefilter("ignore", DeprecationWarning)
host = numpy.arange(6)
buffer = rs.asbuffer(host).to(0, stream=0)
if os.fork() == 0:
    for call in (
        lambda: rs.copy(buffer, buffer[::-1], stream=0),
        lambda: rs.copy(host, buffer, stream=0),
        lambda: rs.NDBuffer.empty(4, "u1", 0, stream=0),
    ):
        try:
            call()
        except RuntimeError as error:
            print("spawn" in str(error) or error, flush=True)
    del buffer
    os._exit(0)
print(os.wait()[1])
"""
    assert run_script(script).split() == ["True", "True", "True", "0"]
