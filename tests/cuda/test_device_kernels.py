"""The GPU kernels without a GPU: compiled by NVRTC, and run phase by phase on the host."""

import struct

import numpy as np
import pytest
from support.copy_cases import (
    Placement,
    expected_block,
    random_block,
    random_pair,
    round_pair,
    tangled_pair,
)
from support.device_cases import (
    ALL_FEATURES,
    device_view,
    features,
    random_device_pair,
    small_scale_tuning,
)
from support.emulator import build_emulators, compile_plan

import restride as rs
from restride._cuda import source
from restride._engine import device_plans


def plan_for(dst, src, dst_address=1 << 50, src_address=1 << 51):
    """None for a dense copy, which the driver does."""
    (step,) = rs.explain(device_view(dst, dst_address), device_view(src, src_address)).steps
    return step.plan


def generate(rng, count, make_pair=random_pair):
    cases = []
    while len(cases) < count:
        dst, src = random_device_pair(rng, 80_000, make_pair)
        blocks = random_block(rng, dst.size), random_block(rng, src.size)
        device_plans.set_device_tuning(small_scale_tuning(rng, boxed=rng.random() < 0.5))
        if plan := plan_for(dst, src, *(block.ctypes.data for block in blocks)):
            cases.append((dst, src, blocks, plan))
    return cases


def test_kernel_phases_match_numpy_on_the_host(tmp_path, rounds):
    rng = np.random.default_rng(11)
    cases = generate(rng, len(rounds(850))) + generate(rng, len(rounds(180)), tangled_pair)
    cases += generate(rng, len(rounds(100)), round_pair)
    emulate = build_emulators([plan for *_, plan in cases], tmp_path)
    for dst, src, (dst_block, src_block), plan in cases:
        expected = expected_block(dst, dst_block, src, src_block)
        assert emulate(plan, src_block[slice(*src.span)]) == 0, (dst, src, plan)
        assert np.array_equal(dst_block, expected), (dst, src, plan)
    assert set().union(*(features(plan) for *_, plan in cases)) == ALL_FEATURES


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_every_feature_compiles(architecture):
    missing = set(ALL_FEATURES)
    for *_, plan in generate(np.random.default_rng(11), 850):
        if missing & features(plan):
            missing -= features(plan)
            cubin = compile_plan(plan, arch=architecture)
            assert cubin.startswith(b"\x7fELF")
            assert source.entry_name(plan).encode() in cubin
    assert not missing


def transpose_plan(rows, columns, itemsize=4):
    dst = Placement((columns, rows), (rows * itemsize, itemsize), itemsize, 0, 0)
    return plan_for(dst, Placement(dst.shape, (itemsize, columns * itemsize), itemsize, 0, 0))


def real_parts_plan(count):
    return plan_for(Placement((count,), (4,), 4, 0, 0), Placement((count,), (8,), 4, 0, 0))


@pytest.mark.parametrize(
    ("architecture", "is_async"), [("compute_75", False), ("compute_80", True)]
)
def test_async_loads_start_at_sm_80(architecture, is_async):
    ptx = compile_plan(transpose_plan(1024, 1024), arch=architecture, output="ptx")
    assert (b"cp.async" in ptx) == is_async


def test_extents_and_strides_are_arguments_not_source():
    first, second = transpose_plan(1024, 2048), transpose_plan(4008, 3000)
    assert source.program(first) == source.program(second)
    assert first.arguments != second.arguments


@pytest.mark.parametrize(("count", "bits"), [(2**27, 32), (2**28 + 1, 64)])
def test_index_width_follows_the_span_not_the_count(count, bits):
    assert real_parts_plan(count).index_bits == bits


def test_reciprocals_divide_exactly():
    rng = np.random.default_rng(12)
    device_plans.set_device_tuning(
        device_plans.device_tuning()._replace(box_copy_bytes=1 << 60, narrow_index=0)
    )
    for divisor in [2, 3, 7, 2**16 + 1, 2**30, 2**31 - 1, *rng.integers(2, 2**31, 200).tolist()]:
        multiplier, shift = struct.unpack_from("=64x2I", real_parts_plan(divisor).arguments[2])
        top = (2**31 - 1) // divisor * divisor
        for n in (0, divisor - 1, divisor, top - 1, top, 2**31 - 1):
            assert ((n * multiplier >> 32) + n) >> shift == n // divisor


def test_matrices_of_any_sides_share_a_few_kernels():
    sides = np.random.default_rng(13).integers(1000, 5001, (1000, 2)).tolist()
    assert len({source.program(transpose_plan(*pair)) for pair in sides}) <= 8
