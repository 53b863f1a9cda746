"""Generated copies on the CPU, checked byte for byte, gaps and neighbours included."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from copy_cases import expected_block, random_block, random_pair, random_placement, random_shape

import restride as rs
from restride import _dispatch
from restride._host_program import instruction_sets
from restride._plan.host_kernels import VECTOR_BYTES

DEFAULT = _dispatch.host_tuning()
BYTE_KERNELS = {"avx2": ["shuffle"], "neon": ["shuffle"], "avx512": ["permute"]}


def small_scale_tuning(rng, instruction_set, threads):
    """Shrinks the thresholds, so that small arrays take the paths of large ones."""
    goal = DEFAULT.goal
    if rng.random() < 0.6:
        goal = goal._replace(
            row_bytes=int(rng.choice([16, 64, 256])),
            run_bytes=int(rng.choice([16, 64, 256])),
            min_bytes=int(rng.choice([0, 512, 4096])),
        )
    return DEFAULT._replace(
        instruction_set=instruction_set,
        threads=threads,
        bytes_per_thread=1,
        stream_bytes=int(rng.choice([0, 0, 1 << 40])),
        stream_run_bytes=int(rng.choice([1, 256])),
        prefetch_bytes=int(rng.choice([0, 0, 0, 1 << 40])),
        loop_items=int(rng.choice([0, 1 << 40], p=[0.9, 0.1])),
        streamed_piece_bytes=int(rng.choice([600, 4096])),
        cached_piece_bytes=int(rng.choice([600, 1 << 17])),
        slab_bytes=int(rng.choice([0, 1024])),
        rows_per_cache_set=int(rng.choice([0, 64])),
        goal=goal,
    )


def path_taken(dst, src):
    (step,) = rs.explain(dst, src).steps
    if step.plan is None:
        return (step.kernel,)
    return step.kernel, bool(step.plan.staging_bytes), step.plan.streamed


def all_paths(instruction_set):
    kernels = ["move", "transpose", *BYTE_KERNELS.get(instruction_set, [])]
    flags = [False, True]
    tiled = {
        (kernel, staged, streamed) for kernel in kernels for staged in flags for streamed in flags
    }
    return tiled | {("loop",), ("memcpy",), ("rows", False, True)}


def variants(plan):
    """What else about a plan selects code of its own."""
    sweep, found = plan.sweep, set()
    slot, _, store = sweep.cell
    if store:
        spacings = {abs(sweep.across[0].src_stride), sweep.inner[0].dst_stride, sweep.itemsize}
        found.add((slot, store, "dense" if spacings == {slot} else "spread"))
    if plan.staging and plan.staging.sweep.kernel != "move":
        found.add("regrouped")
    if plan.streamed and plan.slabs_per_run > 1:
        found.add("slabs share a run")
    return found


def all_variants(instruction_set):
    vector_bytes = VECTOR_BYTES[instruction_set]
    stores = [16, 32] if vector_bytes >= 32 else [16]
    wanted = {"slabs share a run", *((s, store, "dense") for s in (1, 2, 4) for store in stores)}
    if vector_bytes == 32:
        wanted |= {"regrouped", (4, 32, "spread"), (8, 32, "dense")}
    if vector_bytes == 64:
        kinds = ("dense", "spread")
        wanted |= {"regrouped", *((s, 64, kind) for s in (1, 2, 4, 8, 16) for kind in kinds)}
    return wanted


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_every_kernel_matches_numpy(instruction_set, threads, rounds):
    rng = np.random.default_rng([threads, *instruction_set.encode()])
    paths, seen = Counter(), set()
    for _ in rounds(2500):
        tuning = small_scale_tuning(rng, instruction_set, threads)
        _dispatch.set_host_tuning(tuning)
        dst, src = random_pair(rng, 60_000)
        dst_block, src_block = random_block(rng, dst.size), random_block(rng, src.size)
        expected, untouched = expected_block(dst, dst_block, src, src_block), src_block.copy()

        rs.copy(dst.view(dst_block), src.view(src_block))

        assert np.array_equal(dst_block, expected), (dst, src, tuning)
        assert np.array_equal(src_block, untouched), (dst, src, tuning)
        paths[path_taken(dst.view(dst_block), src.view(src_block))] += 1
        if plan := rs.explain(dst.view(dst_block), src.view(src_block)).steps[0].plan:
            seen |= variants(plan)
    assert set(paths) == all_paths(instruction_set)
    assert seen >= all_variants(instruction_set)


@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_large_copies_match_numpy_under_the_real_thresholds(instruction_set, rounds):
    rng = np.random.default_rng(ord(instruction_set[0]))
    _dispatch.set_host_tuning(DEFAULT._replace(instruction_set=instruction_set, threads=4))
    streamed = 0
    for _ in rounds(12):
        itemsize = int(rng.choice([1, 2, 3, 4, 8, 12, 16]))
        while np.prod(shape := random_shape(rng, 15_000_000 // itemsize)) * itemsize < 11_500_000:
            pass
        dst = random_placement(rng, shape, itemsize, is_source=False)
        src = random_placement(rng, shape, itemsize, is_source=True)
        if max(dst.size, src.size) > 100 << 20:
            continue
        dst_block, src_block = random_block(rng, dst.size), random_block(rng, src.size)
        expected = expected_block(dst, dst_block, src, src_block)
        rs.copy(dst.view(dst_block), src.view(src_block))
        assert np.array_equal(dst_block, expected), (dst, src)
        streamed += path_taken(dst.view(dst_block), src.view(src_block))[-1] is True
    assert streamed


def test_overlapping_copies_read_the_source_first(rounds):
    rng = np.random.default_rng(5)
    snapshots = Counter()
    for _ in rounds(1500):
        _dispatch.set_host_tuning(small_scale_tuning(rng, DEFAULT.instruction_set, 2))
        dst, src = random_pair(rng, int(rng.choice([2_000, 200_000])))
        if rng.random() < 0.3:
            src = dst
        shift = int(rng.choice([0, 1, dst.itemsize, rng.integers(dst.size)]))
        src = replace(src, offset=src.offset + shift, size=src.size + shift)
        block = random_block(rng, max(dst.size, src.size))
        expected = expected_block(dst, block, src, block)

        rs.copy(dst.view(block), src.view(block))

        assert np.array_equal(block, expected), (dst, src)
        snapshots[rs.explain(dst.view(block), src.view(block)).snapshot_bytes > 0] += 1
    assert snapshots[True] > snapshots[False] > 0
