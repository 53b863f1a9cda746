"""Batches on GPUs and across the bus. test_batch_generated.py also runs these without a GPU."""

import numpy as np
import pytest
from support.batch_cases import TRIALS, World, run_trials
from support.batch_gpu import EmulatedGpu
from support.real_gpu import RealGpu

import restride as rs
from restride._engine import route
from restride._plan.transfer import TransferTuning

pytestmark = pytest.mark.gpu

SMALL_CHUNKS = TransferTuning(short_bytes=1024, min_chunk_bytes=8192, max_chunk_bytes=32768)


@pytest.fixture(scope="module")
def gpu(request, tmp_path_factory):
    if request.config.getoption("--simulate-gpu"):
        return EmulatedGpu(tmp_path_factory.mktemp("kernels"))
    return RealGpu()


@pytest.mark.parametrize("trial", TRIALS)
def test_matches_numpy_within_a_gpu(gpu, trial, rounds):
    run_trials(trial, rounds(200), [0], gpu)


@pytest.mark.parametrize("trial", TRIALS)
@pytest.mark.parametrize("host", ["pageable", "pinned"])
def test_matches_numpy_across_the_bus(gpu, trial, host, rounds):
    if host == "pageable":
        route.set_transfer_tuning(SMALL_CHUNKS)
    run_trials(trial, rounds(100), [host, 0], gpu)


@pytest.mark.parametrize("place", ["pageable", 0])
@pytest.mark.parametrize(
    ("error", "message", "values", "call"),
    [
        (
            IndexError,
            r"indices\[2\] is 9",
            [0, 1, 9],
            lambda z, x, i, s: rs.take(x, i, out=z, stream=s),
        ),
        (
            IndexError,
            "is -4",
            [0, -4, 1],
            lambda z, x, i, s: rs.copy_at(z, i, x[:3], None, stream=s),
        ),
        (
            ValueError,
            "twice",
            [0, 2, -1],
            lambda z, x, i, s: rs.copy_at(z, i, x[:3], None, stream=s),
        ),
        (
            ValueError,
            "share",
            [0],
            lambda z, x, i, s: rs.copy_many([z[0], z[:, 1]], [x[0, :1]] * 2, stream=s),
        ),
    ],
)
def test_a_refusal_writes_nothing(gpu, place, error, message, values, call):
    world = World(np.random.default_rng(1), ["pageable", 0], gpu)
    dst, src = (world.twin(world.array((rows, 500), "u1", 0)) for rows in (3, 9))
    world.places = [place]
    indices = world.twin(world.filled(np.array(values), "i1"))
    with pytest.raises(error, match=message):
        call(dst, src, indices, world.stream)
    world.check()


def test_transposes_match_numpy(gpu, rounds):
    for seed in rounds(300):
        world = World(np.random.default_rng(seed), [0], gpu)
        dtype, count = world.choose(("u1", "i2", "f4", "f8", "c16")), world.choose((1, 2))
        shape = [world.choose((2, 3, 4, 29, 32, 64, 68, 131)), world.choose((36, 64, 100, 136))]
        if shape[0] < 5:
            shape[1] *= 9
        while np.prod(shape) * np.dtype(dtype).itemsize > 80_000:
            shape[1] //= 2
        parts = [world.array(shape[::-1], dtype, manner=seed) for _ in range(count)]
        axis = world.choose((0, 2))
        out = world.array(np.stack(parts, axis).shape, dtype)
        rs.stack(map(world.twin, parts), axis, out=world.twin(out), stream=world.stream)
        out[...] = np.stack(parts, axis)
        world.check()


def test_sources_on_another_gpu(gpu, rounds):
    if gpu.device_count < 2:
        pytest.skip("needs two GPUs")
    route.set_transfer_tuning(SMALL_CHUNKS)
    for seed in rounds(30):
        world = World(np.random.default_rng(seed), [0, 1], gpu)
        shape = world.shape(2, 1000)
        parts = [world.array(shape, "f4", world.choose((0, 1, 1)), manner=seed) for _ in range(9)]
        out = world.array([9, *shape], "f4", 0)
        rs.stack(map(world.twin, parts), out=world.twin(out), stream=world.stream)
        out[...] = parts
        world.check()


@pytest.mark.parametrize("shift", [0, 4])
def test_dense_arrays_of_any_length_and_alignment(gpu, shift):
    world = World(np.random.default_rng(2), [0], gpu)
    model, start, pairs = world.models[0], 0, []
    for length in (1, 2, 14, 15, 16, 17, 31, 33, 4096, 32767, 32768, 32790):
        for lead in (0, 1, 15) if length > 4096 else range(16):
            room = length + 32 + -length % 16
            firsts = start + lead, start + room + lead + shift
            pairs.append([model[first : first + length] for first in firsts])
            start += 2 * room + 16
    # Lengths take turns, or the arrays of one length would make one group.
    world.rng.shuffle(pairs)
    dsts, srcs = ([world.twin(pair[side]) for pair in pairs] for side in (0, 1))
    rs.copy_many(dsts, srcs, stream=world.stream)
    for dst, src in pairs:
        dst[...] = src
    world.check()
