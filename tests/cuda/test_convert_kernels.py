"""Conversion in the GPU kernels, on the host's emulator and on a GPU."""

from dataclasses import replace
from math import prod

import numpy as np
import pytest
from support.conversion_cases import (
    TYPES,
    assert_block_converted,
    differences,
    hard_values,
    random_case,
    swapped,
    targets_of,
    variants_for,
    working_dtype,
)
from support.copy_cases import random_block
from support.device_cases import small_scale_tuning
from support.emulator import build_emulators, compile_plan

import restride as rs
from restride._cuda import source
from restride._engine import device_plans
from restride._plan.device import DeviceTuning


def on_device(array, shift=0):
    """The array's layout and dtype, as if GPU 0 had it `shift` bytes further on."""
    strides = tuple(stride // array.itemsize for stride in array.strides)
    layout = rs.StridedLayout(array.shape, strides, array.itemsize)
    return rs.NDBuffer.from_data(layout, array, array.ctypes.data + shift, array.dtype, 0)


def generate(rng, max_items, share_boxed):
    """A case and its two blocks, which may be out of alignment. It also sets a tuning."""
    device_plans.set_device_tuning(small_scale_tuning(rng, boxed=rng.random() < share_boxed))
    while True:
        case = random_case(rng, max_items, whole_items=True)
        if prod(case.dst.shape) > max_items // 100 and case.dst_dtype != case.src_dtype:
            break
    if rng.random() < 0.15:
        case = replace(case, arguments=case.arguments | {"scale": rng.normal(size=case.dst.shape)})
    for name in ("dst_dtype", "src_dtype"):
        if (dtype := getattr(case, name)).itemsize > 1 and rng.random() < 0.3:
            case = replace(case, **{name: dtype.newbyteorder()})
    shifts = [int(rng.integers(1, 9)) * (rng.random() < chance) for chance in (0.1, 0.25)]
    sides = zip((case.dst, case.src), shifts, strict=True)
    return case, [random_block(rng, side.size + shift)[shift:] for side, shift in sides]


def plan_for(dst, src, options):
    (step,) = rs.explain(dst, src, **{"saturate": False} | options).steps
    return step.plan


def count_scales(form):
    axes = enumerate(form.run + form.runs)
    return prod(extent for a, (extent, _) in axes if form.scale_varies >> a & 1)


def features(plan):
    if plan.kernel != "box":
        return {f"{plan.kernel} with {plan.index_bits}-bit offsets"}
    form, items = plan.form, plan.items
    found = {
        "narrowing": items.src_bytes > items.dst_bytes,
        "widening": items.src_bytes < items.dst_bytes,
        "misaligned source": form.access_bytes < items.src_bytes,
        "several units gathered at once": form.gather_bytes > items.src_bytes,
        "halo": form.has_halo,
        "scale along unlike pieces": form.scale_varies & 1 and not form.pieces_alike,
        "scale along like pieces": form.scale_varies & 1 and form.pieces_alike,
        "scale too large to stage": count_scales(form) * 4 > form.factor_room,
        "offset from run to run": form.offset_varies >> len(form.run),
    }
    return {name for name, is_there in found.items() if is_there}


def test_kernel_phases_match_numpy_on_the_host(tmp_path, rounds):
    rng = np.random.default_rng(40)
    cases = []
    for share_boxed in [0.85] * len(rounds(200)) + [0] * len(rounds(100)):
        case, blocks = generate(rng, 20_000, share_boxed)
        options = dict(case.arguments)
        for name, factor in case.arguments.items():
            if np.size(factor) > 8:  # Smaller ones travel with the launch.
                working = working_dtype(case.dst_dtype, case.src_dtype)
                options[name] = on_device(factor.astype(working, copy=False))
        cases.append(
            (case, blocks, options, plan_for(*map(on_device, case.views(*blocks)), options))
        )
    emulate = build_emulators([plan for *_, plan in cases], tmp_path)
    for case, (dst_block, src_block), _, plan in cases:
        before = dst_block.copy()
        assert emulate(plan, src_block[slice(*case.src.span)]) == 0, (case, plan)
        assert_block_converted(case, dst_block, before, src_block)
    if len(cases) >= 300:
        assert len(set().union(*(features(plan) for *_, plan in cases))) == 12


def dense_plan(count, src_type, dst_type, **options):
    arrays = [np.empty(count, dtype) for dtype in (dst_type, src_type)]
    return plan_for(*(on_device(array, -array.ctypes.data % 32) for array in arrays), options)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_each_small_float_compiles(architecture):
    for count, *types in [(9, "float8_e4m3fn", "bfloat16"), (1 << 20, "float16", "float8_e5m2")]:
        for pair in (types, types[::-1]):
            plan = dense_plan(count, *pair, scale=2, saturate=True)
            assert compile_plan(plan, arch=architecture).startswith(b"\x7fELF")


def test_dense_conversions_load_and_store_16_bytes_and_fuse_no_add():
    plan = dense_plan(1 << 22, "float32", "bfloat16", scale=3, offset=1)
    ptx = compile_plan(plan, arch="compute_90", output="ptx").decode()
    stores = {word for word in ptx.split() if word.startswith("st.global")}
    assert {store.split(".")[2] for store in stores} == {"v4"}
    assert "cp.async" in ptx
    assert "mul.rn.f32" in ptx
    assert "fma" not in ptx


def test_values_are_arguments_not_source():
    first, second = (dense_plan(1 << 22, "u1", "f4", scale=scale) for scale in (2, 0.3))
    assert source.program(first) == source.program(second)
    assert first.arguments != second.arguments


def convert_on_gpu(views, blocks, arguments):
    """Returns the destination's block. On the GPU, each block keeps its alignment."""
    import cupy

    memories, placed = [], []
    for view, block in zip(views, blocks, strict=True):
        lead = block.ctypes.data % 64
        memories.append(cupy.empty(lead + block.size, "u1")[lead:])
        memories[-1].set(block)
        placed.append(on_device(view, memories[-1].data.ptr - block.ctypes.data))
    rs.convert(placed[1], out=placed[0], stream=0, **arguments)
    return memories[0].get()


def assert_as_on_the_cpu(result, x, arguments):
    wanted = rs.convert(x, result.dtype.newbyteorder("="), **arguments)
    wrong = differences(result, wanted)
    assert not wrong.any(), (x.dtype, result.dtype, arguments, x[wrong][:4], result[wrong][:4])


@pytest.mark.gpu
@pytest.mark.parametrize("with_options", [False, True])
@pytest.mark.parametrize("src_type", TYPES, ids=str)
def test_every_pair_of_types_gives_the_bits_of_the_cpu(src_type, with_options):
    rng = np.random.default_rng([41, TYPES.index(src_type)])
    device_plans.set_device_tuning(DeviceTuning(box_copy_bytes=0, in_background=False))
    for dtype in targets_of(src_type):
        x, arguments = hard_values(src_type), {}
        result = np.zeros(x.shape, dtype)
        if with_options:
            x, result = (
                swapped(each) if each.itemsize > 1 and rng.random() < 0.3 else each
                for each in (x, result)
            )
            arguments = {name: rng.normal() for name in ("scale", "offset") if rng.random() < 0.3}
            arguments |= rng.choice(variants_for(dtype)[1:])
        found = convert_on_gpu((result, x), (result.view("u1"), x.view("u1")), arguments)
        assert_as_on_the_cpu(found.view(result.dtype), x, arguments)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_generated_conversions_give_the_bits_of_the_cpu(seed, rounds):
    rng = np.random.default_rng([42, seed])
    for _ in rounds(40):
        case, blocks = generate(rng, 100_000, 0.5)
        found = convert_on_gpu(case.views(*blocks), blocks, case.arguments)
        assert_as_on_the_cpu(*case.views(found, blocks[1]), case.arguments)
        case.dst.byte_view(found)[...] = case.dst.byte_view(blocks[0])
        assert np.array_equal(found, blocks[0]), case
