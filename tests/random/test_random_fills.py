"""Generator's bulk fills: the counter mapping, layouts, shards, threads and bad arguments."""

import copy
import math
import pickle
import threading
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from support.random_fills import SHAPES_OF_BLOCK, VIEWS, Memory, filled, label, random_views
from support.random_kernels import DEVICES, FILLS, FLOATS, INTEGERS, Streams, same_bits

import restride
from restride.random import Generator, _device_fill, _host_fill


def philox(seed, position, offset=0):
    return Streams("Philox4_32_10").seed(seed, position, offset)


class TestMapping:
    SEED = 0xDEADBEEF12345678

    def fill(self, sampler, parameters, dtype, size, start=0):
        return filled(sampler, parameters, dtype, size, self.SEED, start, calls_before=3)

    @pytest.mark.parametrize("dtype", INTEGERS)
    def test_bits_are_the_bytes_of_the_subsequence(self, dtype):
        (words,) = philox(self.SEED, 3).draw("rand", 1000)
        want = words.view(dtype)
        assert same_bits(self.fill("bits", (), dtype, want.size), want)

    def test_a_far_start_reaches_the_upper_counter_words(self):
        for start in (2**34 - 6, 2**64 - 12):
            (want,) = philox(self.SEED, 3, start).draw("rand", 12)
            assert same_bits(self.fill("bits", (), "uint32", 12, start), want)

    def test_uniforms_are_the_top_bits(self):
        for word, dtype, dropped in [("uint32", "float32", 8), ("uint64", "float64", 11)]:
            bits = self.fill("bits", (), word, 10_000)
            want = np.ldexp((bits >> dropped).astype(dtype), dropped - 8 * bits.itemsize)
            assert same_bits(self.fill("uniform", (), dtype, 10_000), want)

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
    def test_half_uniforms_round_down_and_so_stay_below_one(self, dtype):
        exact, got = (
            self.fill("uniform", (), "float32", 10**6),
            self.fill("uniform", (), dtype, 10**6),
        )
        next_up = (got.view(np.uint16) + 1).view(dtype)
        assert (got.astype(np.float32) <= exact).all()
        assert (next_up.astype(np.float32) > exact).all()
        assert exact.astype(dtype).max() == 1 > got.max()

    @pytest.mark.parametrize(
        ("sampler", "parameters", "dtype", "in_kernel", "repeat"),
        [
            ("normal", (), "float32", "normal4", 250),
            ("normal", (), "float64", "normal2_double", 500),
            ("log_normal", (0.1, 0.7), "float32", "log_normal4", 250),
            ("log_normal", (0.1, 0.7), "float64", "log_normal2_double", 500),
        ],
    )
    def test_normals_are_the_in_kernel_ones(self, sampler, parameters, dtype, in_kernel, repeat):
        (want,) = philox(self.SEED, 3).draw(in_kernel, repeat, *parameters)
        assert same_bits(self.fill(sampler, parameters, dtype, 1000), want)

    @pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
    @pytest.mark.parametrize(
        ("sampler", "stddev"),
        [("normal", 1), ("normal", 1e-5), ("normal", 4e4), ("normal", 2e38), ("log_normal", 50)],
    )
    def test_half_normals_round_to_nearest(self, sampler, stddev, dtype):
        with np.errstate(over="ignore"):
            want = self.fill(sampler, (0, stddev), "float32", 200_000).astype(dtype)
        assert same_bits(self.fill(sampler, (0, stddev), dtype, 200_000), want)

    @pytest.mark.parametrize("lam", [2.0, 11.0])
    def test_a_poisson_element_starts_256_draws_after_the_last(self, lam):
        want = [philox(self.SEED, 3, 256 * i).draw("poisson", 1, lam).item() for i in range(5, 200)]
        for dtype in INTEGERS + FLOATS:
            assert self.fill("poisson", (lam,), dtype, 195, start=5).tolist() == want

    def test_each_call_takes_one_subsequence_whatever_its_size(self):
        generator = Generator(7)
        generator.poisson(30, out=np.empty(1000, np.int32))
        generator.normal(out=np.empty((0, 3)))
        generator.uniform(out=np.empty(()))
        assert (generator.seed, generator.position) == (7, 3)
        assert same_bits(
            generator.bits(out=np.empty(9, np.uint32)), philox(7, 3).draw("rand", 9)[0]
        )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tile_bytes", [64, 1000, _host_fill.TILE_BYTES])
@pytest.mark.parametrize("fill", SHAPES_OF_BLOCK, ids=label)
def test_values_follow_the_logical_index_and_gaps_are_kept(fill, tile_bytes, device, monkeypatch):
    sampler, parameters, dtype = fill
    whole = filled(*fill, 1024)
    monkeypatch.setattr(_host_fill, "TILE_BYTES", tile_bytes)
    monkeypatch.setattr(_host_fill, "ROW_BYTES", tile_bytes // 16)
    for name, view in VIEWS.items():
        for start in (0, 1, 7, 16):
            want = np.full((5, 7, 11), 99, dtype)
            memory = Memory(want, device)
            out = view(memory.buffer)
            method = getattr(Generator(123), sampler)
            assert method(*parameters, out=out, start=start, stream=memory.stream) is out
            view(want)[...] = whole[start : start + out.size].reshape(out.shape)
            assert same_bits(memory.read(), want), (name, start)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("fill", SHAPES_OF_BLOCK, ids=label)
def test_generated_layouts(fill, device, monkeypatch):
    sampler, parameters, dtype = fill
    monkeypatch.setattr(_host_fill, "BLOCKS_PER_TASK", 500)
    restride.set_num_threads(3)
    for n, (shape, view, start) in enumerate(random_views(150)):
        monkeypatch.setattr(_host_fill, "TILE_BYTES", 1024 << n % 8)
        want = np.full(shape, 99, dtype)
        memory = Memory(want, device)
        method = getattr(Generator(123), sampler)
        method(*parameters, out=view(memory.buffer), start=start, stream=memory.stream)
        view(want)[...] = filled(*fill, view(want).shape, start=start)
        assert same_bits(memory.read(), want), n


def test_numpy_arrays_that_no_layout_describes():
    want = filled("normal", (), "float64", 50)
    records = np.full(50, 7, [("tag", "u1"), ("value", "f8")])
    Generator(123).normal(out=records["value"])
    assert same_bits(records["value"], want)
    assert (records["tag"] == 7).all()

    unaligned = np.zeros(402, np.uint8)
    Generator(123).normal(out=unaligned[1:401].view(np.float64))
    assert unaligned.tobytes() == b"\0" + want.tobytes() + b"\0"

    interleaved = np.lib.stride_tricks.as_strided(np.zeros(8), (3, 2), (16, 24))
    assert same_bits(Generator(123).normal(out=interleaved), want[:6].reshape(3, 2))

    deep = np.zeros((2, *[1] * 62, 25), order="F")
    assert same_bits(Generator(123).normal(out=deep).reshape(-1), want)


@pytest.mark.gpu
def test_unaligned_elements_and_many_axes_on_a_gpu():
    import cupy

    unaligned = cupy.zeros(402, np.uint8)
    Generator(123).normal(out=cupy.ndarray(50, np.float64, unaligned.data + 1))
    want = filled("normal", (), "float64", 50)
    assert unaligned.get().tobytes() == b"\0" + want.tobytes() + b"\0"

    deep = Generator(123).normal(out=cupy.zeros((2,) * 20, np.float32, order="F"))
    assert same_bits(deep.get(), filled("normal", (), "float32", deep.shape))


@pytest.mark.gpu
@pytest.mark.parametrize("fill", SHAPES_OF_BLOCK, ids=label)
def test_a_large_transposed_array_on_a_gpu(fill):
    sampler, parameters, dtype = fill
    memory = Memory(np.zeros((5003, 4001), dtype), "cuda")
    getattr(Generator(123), sampler)(*parameters, out=memory.buffer.T, start=5, stream=0)
    assert same_bits(memory.read().T, filled(*fill, (4001, 5003), start=5))


@pytest.mark.gpu
@pytest.mark.parametrize("fill", SHAPES_OF_BLOCK, ids=label)
@pytest.mark.parametrize("scratch_bytes", [104, 4000, 1 << 20])
def test_awkward_layouts_go_through_scratch_on_a_gpu(fill, scratch_bytes, monkeypatch):
    monkeypatch.setattr(_device_fill, "SCRATCH_BYTES", scratch_bytes)
    monkeypatch.setattr(_device_fill, "LEAST_COPIED_BYTES", 0)
    sampler, parameters, dtype = fill
    for view in (lambda x: x[:, :, ::2], lambda x: x[:, 1:, 3:], lambda x: x.T):
        want = np.zeros((3, 7, 61), dtype)
        memory = Memory(want.copy(), "cuda")
        getattr(Generator(123), sampler)(*parameters, out=view(memory.buffer), start=5, stream=0)
        view(want)[...] = filled(*fill, view(want).shape, start=5)
        assert same_bits(memory.read(), want)


@pytest.mark.gpu
@pytest.mark.parametrize("lam", [0, 0.01, 9.99, 10, 17.5, 1000, 16385, 3e9, 9e15])
def test_poisson_counts_from_a_table_on_a_gpu(lam):
    import cupy

    out = Generator(123).poisson(lam, out=cupy.zeros(6_000_001, np.int64), start=7)
    assert same_bits(out.get(), filled("poisson", (lam,), "int64", out.size, start=7))


@pytest.mark.parametrize("device", DEVICES)
def test_a_torch_tensor(device):
    torch = pytest.importorskip("torch")
    out = torch.zeros(30, 21, dtype=torch.bfloat16, device=device).T
    version = out._version
    assert Generator(123).normal(out=out) is out
    got = out.cpu().contiguous().view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    assert same_bits(got, filled("normal", (), "bfloat16", (21, 30)))
    assert out._version > version


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("tracer", ["make_fx", "jit.trace"])
def test_a_trace_keeps_the_values_that_it_saw(tracer, device):
    torch = pytest.importorskip("torch")
    from torch.fx.experimental.proxy_tensor import make_fx

    def noisy(x):
        return x + Generator(123).normal(out=torch.empty_like(x).T).T

    x = torch.zeros(30, 21, device=device)
    graph = make_fx(noisy)(x) if tracer == "make_fx" else torch.jit.trace(noisy, x)
    assert same_bits(graph(x).T.cpu().numpy(), filled("normal", (), "float32", (21, 30)))


def test_a_subclass_that_is_more_than_its_bytes_sees_the_write(tmp_path):
    class Gappy(np.ndarray):
        is_missing = True

        def __array_function__(self, function, types, arguments, keywords):
            self.is_missing &= function is not np.copyto
            return super().__array_function__(function, types, arguments, keywords)

    want = filled("normal", (), "float64", (3, 4))
    gappy = np.zeros((3, 4)).view(Gappy)
    for out in (gappy, np.memmap(tmp_path / "file", float, "w+", shape=(4, 3)).T):
        assert Generator(123).normal(out=out) is out
        assert same_bits(np.asarray(out), want)
    assert not gappy.is_missing


def test_an_object_with_the_buffer_protocol():
    assert Generator(123).bits(out=bytearray(21)) == filled("bits", (), "uint8", 21).tobytes()


@pytest.mark.parametrize("fill", SHAPES_OF_BLOCK, ids=label)
def test_the_thread_count_changes_nothing(fill, monkeypatch):
    restride.set_num_threads(1)
    want = filled(*fill, 200_000, start=3)
    monkeypatch.setattr(_host_fill, "BLOCKS_PER_TASK", 1001)
    for threads in (1, 2, 7):
        restride.set_num_threads(threads)
        assert same_bits(filled(*fill, 200_000, start=3), want)


def test_a_fill_lets_other_threads_run():
    out = np.full(2_000_000, -1, np.int32)
    restride.set_num_threads(1)
    Generator(0).poisson(9, out=out[:0])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_host_fill, "BLOCKS_PER_TASK", out.size)  # one call into compiled code
        filler = threading.Thread(target=Generator(0).poisson, args=(9,), kwargs={"out": out})
        filler.start()
        seen_half_done = False
        while filler.is_alive():
            seen_half_done |= bool(out[0] != -1 and out[-1] == -1)
    assert seen_half_done


def test_a_fill_gives_up_the_gil_once_or_if_small_not_at_all(monkeypatch):
    # Beside a busy thread, each time costs a whole switch interval.
    turns = []
    run_tasks = _host_fill.run_tasks
    monkeypatch.setattr(_host_fill, "run_tasks", lambda *task: turns.append(run_tasks(*task)))
    for shape, order, want in [((31, 33), "C", 0), ((31, 33), "F", 0), ((2501, 2001), "F", 1)]:
        turns.clear()
        Generator(0).uniform(out=np.empty(shape, np.float32, order), start=1)
        assert len(turns) == want


def test_threads_that_share_a_generator_get_different_positions():
    generator, out = Generator(5), np.empty((4, 200, 2), np.uint64)
    threads = [
        threading.Thread(target=lambda rows=rows: [generator.bits(out=row) for row in rows])
        for rows in out
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert generator.position == 800
    assert len(np.unique(out)) == out.size


def test_extra_memory_is_bounded():
    out = np.empty((3000, 5000), np.float32).T
    Generator(0).uniform(out=out[:2, :2])
    tracemalloc.start()
    try:
        Generator(123).uniform(out=out)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < _host_fill.TILE_BYTES
    assert np.array_equal(out, filled("uniform", (), "float32", out.shape))


def test_a_copy_goes_on_from_the_same_place():
    generator = Generator(2**64 - 1)
    generator.uniform(out=np.empty(3))
    twins = [pickle.loads(pickle.dumps(generator)), copy.copy(generator), copy.deepcopy(generator)]
    want = generator.normal(out=np.empty(5))
    for twin in twins:
        assert same_bits(twin.normal(out=np.empty(5)), want)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("sampler", "parameters", "dtype", "start", "error", "message"),
    [
        ("poisson", (-10,), "int32", 0, ValueError, "lam must be 0 or more, not -10.0"),
        ("poisson", (math.nan,), "int32", 0, ValueError, "lam must be 0 or more, not nan"),
        ("poisson", (math.inf,), "uint64", 0, ValueError, "lam is inf.*uint64.*lower it"),
        ("poisson", (10**400,), "float64", 0, ValueError, "lam is inf"),
        ("poisson", (96,), "uint8", 0, ValueError, "uint8 only up to a rate of 95: use a wider"),
        ("poisson", (2**31,), "int32", 0, ValueError, "fit int32 only"),
        ("poisson", (2000,), "float16", 0, ValueError, "fit float16 only"),
        ("poisson", (np.ones(4),), "int32", 0, TypeError, r"not an array of shape \(4,\)"),
        ("poisson", (3,), "int32", 2**58 - 3, ValueError, "start, for 4 elements, must be from 0"),
        ("poisson", (3,), "bool", 0, TypeError, "poisson cannot fill an array of dtype bool"),
        ("normal", (0, -1), "float32", 0, ValueError, "stddev must be from 0 to .* not -1.0"),
        ("normal", (0, math.nan), "float64", 0, ValueError, "stddev .* not nan"),
        ("normal", (0, 1e39), "float32", 0, ValueError, "stddev .* for float32, not 1e.39"),
        ("normal", (math.nan, 1), "float32", 0, ValueError, "mean .* not nan"),
        ("normal", ("0", 1), "float32", 0, TypeError, "mean must be one real number, not '0'"),
        ("normal", (0, 1j), "float32", 0, TypeError, "stddev must be one real number"),
        ("log_normal", (0, -1), "float16", 0, ValueError, "stddev .* not -1.0"),
        ("log_normal", (), "complex64", 0, TypeError, "cannot fill an array of dtype complex64"),
        ("uniform", (), "int32", 0, TypeError, "dtype int32: use one of float16, bfloat16"),
        ("uniform", (), "float32", -1, ValueError, "start.* not -1"),
        ("uniform", (), "float32", 2**64 - 3, ValueError, "start.* must be from 0"),
        ("uniform", (), "float32", 1.0, TypeError, "start.* must be an integer"),
        ("bits", (), "float32", 0, TypeError, "bits cannot fill an array of dtype float32"),
    ],
)
def test_bad_arguments_write_nothing(sampler, parameters, dtype, start, error, message, device):
    generator, before = Generator(1), np.ones(4, dtype)
    memory = Memory(before, device)
    with pytest.raises(error, match=message):
        getattr(generator, sampler)(
            *parameters, out=memory.buffer, start=start, stream=memory.stream
        )
    assert same_bits(memory.read(), before)
    assert generator.position == 0


def test_bad_destinations():
    generator, memory = Generator(1), np.zeros(6)
    window = np.lib.stride_tricks.sliding_window_view(memory, 3, writeable=True)
    for out, error, message in [
        (np.broadcast_to(memory, (2, 6)), ValueError, "read-only"),
        (memoryview(memory).toreadonly(), ValueError, "read-only"),
        (window, ValueError, "may overlap itself"),
        (restride.asbuffer(memory).broadcast_to((2, 6)), ValueError, "may overlap itself"),
        (memory.view(memory.dtype.newbyteorder()), TypeError, "native byte order"),
        (np.zeros(3, object), TypeError, "dtype object"),
        (np.ma.masked_array(memory), TypeError, "masked array"),
        ([0.0, 0.0], TypeError, "list"),
        (None, TypeError, "None"),
    ]:
        with pytest.raises(error, match=message):
            generator.uniform(out=out)
    assert not memory.any()
    assert generator.position == 0


@pytest.mark.parametrize(
    ("seed", "error"), [(-1, ValueError), (2**64, ValueError), (1.0, TypeError), (None, TypeError)]
)
def test_bad_seeds(seed, error):
    with pytest.raises(error, match=f"seed must be .*, not {seed}"):
        Generator(seed)


def test_parameters_at_their_limits():
    assert not filled("poisson", (0,), "int8", 1000).any()
    assert (filled("normal", (np.float32(2.5), np.array(0)), "float32", 1000) == 2.5).all()
    assert filled("poisson", (95,), "uint8", 10_000).mean() == pytest.approx(95, abs=0.5)
    scores = (filled("poisson", (9e15,), "int64", 10_000) - 9 * 10**15) / math.sqrt(9e15)
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.04)


@pytest.mark.gpu
@pytest.mark.parametrize("fill", FILLS, ids=label)
def test_ten_million_values_equal_the_cpus(fill):
    sampler, parameters, dtype = fill
    memory = Memory(np.zeros(10**7 + 3, dtype), "cuda")
    getattr(Generator(123), sampler)(*parameters, out=memory.buffer, start=2**35 - 4096, stream=0)
    assert same_bits(memory.read(), filled(*fill, 10**7 + 3, start=2**35 - 4096))


@pytest.mark.gpu
def test_a_fill_is_ordered_on_the_arrays_stream_or_the_one_given():
    import cupy

    want = filled("normal", (), "float32", (5000, 3001))
    mine, other = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    for stream in (None, other, None, other):  # The second time round, nothing waits to compile.
        with mine:
            out = cupy.empty((3001, 5000), np.float32).T
            for _ in range(200):
                out.fill(7)
            Generator(123).normal(out=out, stream=stream)
            assert same_bits(out.copy().get(), want)


@pytest.mark.gpu
def test_a_captured_fill_replays_in_any_layout():
    import cupy

    with cupy.cuda.Stream(non_blocking=True) as stream:
        outs = [cupy.zeros((301, 51), np.float32, order) for order in "CF"]
        stream.begin_capture()
        for out in outs:
            Generator(123).normal(out=out)
        graph = stream.end_capture()
        for out in outs * 2:
            out.fill(0)
            graph.launch()
            assert same_bits(out.get(), filled("normal", (), "float32", out.shape))


@pytest.mark.gpu
def test_a_fill_beyond_four_gigabytes():
    import cupy

    size = 2**32 + 2**20 + 5
    out = Generator(123).bits(out=cupy.zeros(size, np.uint8))
    for start in (2**31 - 50, 2**32 - 50, size - 100):
        assert same_bits(
            out[start : start + 100].get(), filled("bits", (), "uint8", 100, start=start)
        )


@pytest.mark.gpu
def test_a_device_buffer_needs_a_stream():
    with pytest.raises(ValueError, match="stream"):
        Generator(0).uniform(out=Memory(np.zeros(4), "cuda").buffer)
