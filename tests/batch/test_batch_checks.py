"""What batches refuse, what they must not refuse, and what they cost in memory."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support.python_calls import python_calls

import restride as rs
from restride._batch import overlaps


def ones(*shape, dtype="f4"):
    return np.ones(shape, dtype)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


# Each writes to `z`, which is 4 x 6 zeros, and is at fault only after something that would do.
REFUSALS = [
    (ValueError, "nothing to stack", lambda z: rs.stack([], out=z)),
    (ValueError, "nothing to concatenate", lambda z: rs.concatenate((), out=z)),
    (TypeError, "sequence of arrays, not int", lambda z: rs.stack(5, out=z)),
    (TypeError, r"arrays\[3\] must be an array", lambda z: rs.stack([ones(6)] * 3 + [None], out=z)),
    (TypeError, r"arrays\[1\].*references", lambda z: rs.stack([z[0], ones(6, dtype="O")], out=z)),
    (
        ValueError,
        r"arrays\[3\] has shape \(5,\)",
        lambda z: rs.stack([ones(6)] * 3 + [ones(5)], out=z),
    ),
    (ValueError, r"arrays\[1\].*number of axes", lambda z: rs.stack([z, z[0]], pad=0, out=z)),
    (
        ValueError,
        r"arrays\[1\].*only on axis 0",
        lambda z: rs.concatenate([z[:2], ones(2, 5)], out=z),
    ),
    (ValueError, "no axes", lambda z: rs.concatenate([ones(), ones()], out=z)),
    (ValueError, "axis", lambda z: rs.stack([ones(6)] * 4, 2, out=z)),
    (ValueError, r"arrays\[1\] has dtype int32", lambda z: rs.stack([z, z.view("i4")])),
    (TypeError, "imaginary", lambda z: rs.stack([ones(6)] * 3 + [ones(6, dtype="c8")], out=z)),
    (ValueError, r"out has shape \(4, 6\)", lambda z: rs.stack([ones(6)] * 3, out=z)),
    (ValueError, r"out has shape \(4, 6\)", lambda z: rs.stack([ones(7)] * 4, pad=0, out=z)),
    (ValueError, "but out has float32", lambda z: rs.stack([ones(6)] * 4, dtype="f2", out=z)),
    (ValueError, "out is on cpu", lambda z: rs.stack([ones(6)] * 4, device=0, out=z)),
    (ValueError, "read-only", lambda z: rs.stack([ones(6)] * 4, out=read_only(z))),
    (
        ValueError,
        "overlap itself",
        lambda z: rs.stack([ones(6)] * 4, out=as_strided(z, strides=(4, 4))),
    ),
    (ValueError, "scale", lambda z: rs.stack([ones(6)] * 4, scale=[1, 2], out=z)),
    (ValueError, "pad='x'", lambda z: rs.stack([ones(5)] * 4, pad="x", out=z)),
    (ValueError, "one value", lambda z: rs.stack([ones(5)] * 4, pad=[0, 1], out=z)),
    (ValueError, "pad=0.5", lambda z: rs.stack([ones(5)] * 4, pad=0.5, out=z.view("i4"))),
    (ValueError, "pad=-1", lambda z: rs.stack([ones(5)] * 4, pad=-1, out=z.view("u4"))),
    (ValueError, "2 destinations but 1 sources", lambda z: rs.copy_many(z[:2], [ones(6)])),
    (
        ValueError,
        r"dsts\[1\] and srcs\[1\].*broadcast",
        lambda z: rs.copy_many(z[:2], [ones(6), ones(5)]),
    ),
    (
        ValueError,
        r"srcs\[1\].*dtype",
        lambda z: rs.copy_many(z[:2], [ones(6), ones(6, dtype="f8")]),
    ),
    (
        ValueError,
        r"dsts\[1\].*read-only",
        lambda z: rs.copy_many([z[0], read_only(z[1])], [ones(6)] * 2),
    ),
    (
        ValueError,
        r"dsts\[0\] and dsts\[2\]",
        lambda z: rs.copy_many([z[0], z[1], z[0]], [ones(1)] * 3),
    ),
    (
        ValueError,
        r"dsts\[0\] and dsts\[1\]",
        lambda z: rs.copy_many([z[3], z[:, 5]], [ones(1)] * 2),
    ),
    (IndexError, r"indices\[3\] is 9.*-9 to 8", lambda z: rs.take(ones(9, 6), [0, 1, 2, 9], out=z)),
    (IndexError, r"indices\[3\] is -10", lambda z: rs.take(ones(9, 6), [0, 1, 2, -10], out=z)),
    (
        IndexError,
        r"indices\[0\] is 184",
        lambda z: rs.take(z, np.array([2**64 - 1] * 4, "u8"), out=z),
    ),
    (IndexError, "64 bits", lambda z: rs.take(ones(9, 6), [0, 1, 2, 2**70], out=z)),
    (IndexError, "0 positions", lambda z: rs.take(ones(0, 6), [0] * 4, mode="clip", out=z)),
    (TypeError, "integers, not float64", lambda z: rs.take(ones(9, 6), [0.0] * 4, out=z)),
    (TypeError, "flatnonzero", lambda z: rs.take(ones(9, 6), [True] * 4, out=z)),
    (ValueError, "mode must be", lambda z: rs.take(ones(9, 6), [0] * 4, mode="fill", out=z)),
    (ValueError, "dtype", lambda z: rs.take(ones(9, 6, dtype="i4"), [0] * 4, out=z)),
    (ValueError, "out has shape", lambda z: rs.take(ones(9, 6), [0] * 3, out=z)),
    (IndexError, r"dst_indices\[1\] is 4", lambda z: rs.copy_at(z, [0, 4], ones(2, 6), None)),
    (IndexError, r"src_indices\[1\] is 2", lambda z: rs.copy_at(z, [0, 1], ones(2, 6), [0, 2])),
    (
        ValueError,
        r"\[0\] and dst_indices\[2\]",
        lambda z: rs.copy_at(z, [3, 0, -1], ones(3, 6), None),
    ),
    (ValueError, "as many of each", lambda z: rs.copy_at(z, [0, 1], ones(3, 6), None)),
    (ValueError, "number of axes", lambda z: rs.copy_at(z, [0], ones(6), [0])),
    (ValueError, "broadcast", lambda z: rs.copy_at(z, [0], ones(1, 5), [0])),
    (ValueError, "read-only", lambda z: rs.copy_at(read_only(z), [0], ones(1, 6), [0])),
]


@pytest.mark.parametrize(("error", "message", "call"), REFUSALS)
def test_a_refusal_writes_nothing(error, message, call):
    zeros = np.zeros((4, 6), "f4")
    with pytest.raises(error, match=message):
        call(zeros)
    assert not zeros.any()


def test_no_pairs_are_nothing_to_do():
    assert rs.copy_many([], iter(())) is None


def random_slices(rng, whole):
    key = []
    for extent in whole.shape:
        start = rng.integers(extent)
        key.append(slice(start, start + rng.integers(1, extent), rng.choice([1, 1, 2, 3])))
    return whole[tuple(key)].transpose(rng.permutation(whole.ndim))


def test_destinations_are_refused_exactly_if_they_share_a_byte(rounds):
    rng, refused = np.random.default_rng(3), 0
    for _ in rounds(1500):
        counts = np.zeros(rng.integers(3, 9, rng.integers(1, 4)), "i2")
        dsts = [random_slices(rng, counts) for _ in range(rng.integers(2, 6))]
        for dst in dsts:
            dst += 1
        if counts.max() > 1:
            refused += 1
            with pytest.raises(ValueError, match="share memory"):
                rs.copy_many(dsts, [np.int16(0)] * len(dsts))
        else:
            rs.copy_many(dsts, [np.int16(0)] * len(dsts))
            assert not counts.any()
    assert 0 < refused < len(rounds(1500))


@pytest.mark.parametrize(
    "cut",
    [
        lambda m: list(m.reshape(3, -1).T),
        lambda m: [
            m.reshape(600, -1)[i : i + 3, j : j + 2]
            for i in range(0, 600, 3)
            for j in range(0, 100, 2)
        ],
        lambda m: [
            m.reshape(20, 30, 100)[:, i : i + 2, j] for i in range(0, 30, 2) for j in range(100)
        ],
    ],
    ids=["columns", "blocks", "pencils"],
)
def test_interleaved_slices_pass_with_no_test_of_pairs(cut, monkeypatch):
    monkeypatch.setattr(overlaps, "may_share", None)
    dst, src = np.zeros(60_000, "i4"), np.arange(60_000, dtype="i4")
    rs.copy_many(cut(dst), cut(src))
    assert np.array_equal(dst, src)


def test_pairs_can_swap_and_rotate():
    rows = np.arange(15_000).reshape(5, -1)
    expected = np.roll(rows, 1, 0)
    rs.copy_many(rows, [rows[n - 1] for n in range(5)])
    assert np.array_equal(rows, expected)


def test_some_fields_of_a_record_leave_the_others():
    table = np.zeros(50, [("x", "f4"), ("y", "i2"), ("z", "f8")])
    values = np.array([(n, n + 1, n + 2) for n in range(50)], table.dtype)
    rs.copy_many(
        [table[["x", "z"]][:20], table[["y"]][10:]], [values[["x", "z"]][:20], values[["y"]][10:]]
    )
    values["x"][20:] = values["z"][20:] = values["y"][:10] = 0
    assert np.array_equal(table, values)


def test_out_can_widen_the_slots():
    out = rs.stack([ones(2), ones(0), ones(1)], 1, pad=-1, out=np.zeros((3, 3), "f4"))
    assert out.tolist() == [[1, -1, 1], [1, -1, -1], [-1, -1, -1]]


def test_mixed_dtypes_convert_each_in_its_own_way():
    parts = [np.array([1, 255], "u1"), np.array([2**24 + 1], ">i4"), np.array([0.5], "f2")]
    joined = rs.concatenate(parts, dtype="f4", offset=[0, 1, 1, 0])
    assert joined.tolist() == [1, 256, 2**24 + 2, 0.5]


def test_no_python_runs_for_each_array():
    arrays = [ones(3, n % 5 + 1) for n in range(500)]
    out = rs.concatenate(arrays, 1)
    with python_calls() as names:
        rs.concatenate(arrays, 1, out=out)
    assert names == []


@pytest.mark.parametrize("kind", ["np.asarray", "rs.asbuffer"])
def test_scratch_is_a_few_hundred_bytes_an_array(kind):
    program = f"""
import resource, numpy as np, restride as rs
src, dst = np.ones((100_000, 64), "f4"), np.full((100_000, 64), 2, "f4")
srcs, dsts = ([{kind}(row[: n % 63 + 1]) for n, row in enumerate(side)] for side in (src, dst))
rs.copy_many(dsts[:9], srcs[:9])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
rs.copy_many(dsts, srcs)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before, (dst[:, 0] == 1).all())
"""
    grown, is_right = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert is_right == "True"
    assert int(grown) * (1 if sys.platform == "darwin" else 1024) < 100_000 * 1000


@pytest.mark.parametrize("dtype", ["i1", "u1", ">i4", "i8", "u8", ">u8"])
def test_the_extremes_of_each_type_of_index(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    x, indices = np.arange(7), np.array([[low, 0], [3, 0], [high, 0]], dtype)[:, 0]
    assert rs.take(x, indices, mode="wrap").tolist() == [low % 7, 3, high % 7]
    assert rs.take(x, indices, mode="clip").tolist() == [0, 3, 6]
    with pytest.raises(IndexError, match=rf"indices\[{0 if low else 2}\] is {low or high},"):
        rs.take(x, indices)


def test_opaque_types_of_one_name_and_two_sizes_are_not_joined():
    memory = np.zeros(64, "u1")
    wide, narrow = (
        rs.NDBuffer.from_numpy(memory.view(f"V{size}")[:4]).view("blob", itemsize=size)
        for size in (8, 2)
    )
    out = rs.stack([wide, wide])
    with pytest.raises(TypeError, match=r"arrays\[1\]"):
        rs.stack([wide, narrow], out=out)


@pytest.mark.parametrize("dtype", ["S2", "U1", "M8[s]", "u1,i4", [("a", "i2")], np.longdouble])
def test_a_join_may_name_the_dtype_of_its_arrays(dtype):
    arrays = [np.full(3, n).astype(dtype) for n in range(2)]
    out = np.zeros((2, 3), dtype)
    assert np.array_equal(rs.stack(arrays, dtype=dtype), np.stack(arrays))
    assert np.array_equal(rs.stack(arrays, dtype=dtype, out=out), np.stack(arrays))
    assert np.array_equal(rs.concatenate(arrays, dtype=dtype), np.concatenate(arrays))
    with pytest.raises(TypeError, match="cannot convert"):
        rs.stack(arrays, dtype="S5")


@pytest.mark.parametrize("count", [200, 3000])
def test_one_clash_is_found_among_many_shuffled_destinations(count):
    rng = np.random.default_rng(count)
    blocks = [np.zeros(count * 300, "u1") for _ in range(2)]
    starts = rng.permutation(count).tolist()
    dsts = [blocks[start % 2][start * 300 :][: 1 + start % 300] for start in starts]
    rs.copy_many(dsts, [np.uint8(0)] * count)
    for first in rng.integers(count, size=5).tolist():
        with pytest.raises(ValueError, match=rf"dsts\[{first}\] and dsts\[{count}\]"):
            rs.copy_many([*dsts, dsts[first][-1:]], [np.uint8(1)] * (count + 1))
    assert not any(block.any() for block in blocks)
