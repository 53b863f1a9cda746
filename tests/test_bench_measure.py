"""The benchmark's baseline, clock, result check and peers."""

import ctypes
import threading
from importlib.util import find_spec

import numpy as np
import pytest

import restride
from restride._bench.cases import make_case
from restride._bench.memcpy import MemcpyTeam
from restride._bench.reference import copy_on_threads, expected_bytes, first_difference
from restride._bench.results import CaseResult, Outcome, Summary, summarize
from restride._bench.runner import Runner
from restride._bench.timing import median_seconds
from restride._bench.workloads import random_workloads

CASES = [
    make_case("transpose", "float32", [67, 45], axes=[1, 0]),
    make_case("eight-bytes", "float64", [5, 6, 7], axes=[2, 0, 1]),
    make_case("flip-and-crop", "uint8", [9, 11, 3], ["7::-2", "1:9", "::-1"], axes=[1, 0, 2]),
    make_case("broadcast", "int16", [1, 9], [":", "::-1"], [3, 40, 9]),
    make_case("contiguous", "complex64", [1000]),
    make_case(
        "gapped-destination",
        "int16",
        [6, 7],
        ["::-1", ":"],
        None,
        [1, 0],
        2,
        [9, 12],
        ["7:0:-1", "::2"],
        6,
    ),
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def measure(case, device="cpu", peers=()):
    (workload,) = random_workloads([case])
    with Runner(device, peers) as runner:
        assert runner.unavailable == {}
        return runner.measure(workload)


def skip_unless_usable(peer, device):
    if find_spec(peer) is None:
        pytest.skip(f"{peer} is not installed")
    if device == "cuda":
        with Runner(device, [peer]) as runner:
            if peer in runner.unavailable:
                pytest.skip(runner.unavailable[peer])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize(
    ("device", "peer"),
    [("cpu", peer) for peer in ("numpy", "torch", "jax", "nvmath")]
    + [
        pytest.param("cuda", peer, marks=pytest.mark.gpu)
        for peer in ("cupy", "torch", "jax", "nvmath")
    ],
)
def test_every_library_gives_numpys_bytes(device, peer, case):
    skip_unless_usable(peer, device)
    result = measure(case, device, [peer])

    assert list(result.outcomes) == ["restride", peer]
    for outcome in result.outcomes.values():
        assert outcome.status == "ok", outcome.reason
        assert outcome.share == min(result.plain_copies.values()) / outcome.seconds


@pytest.mark.parametrize("device", DEVICES)
def test_plain_copies_write_the_whole_destination(device):
    (workload,) = random_workloads([make_case("a", "uint8", [1, 999], broadcast=[50, 999])])
    expected = expected_bytes(workload, 1)
    with Runner(device, []) as runner:
        stage = runner.device.stage(workload, expected)
        for timer in stage.plain_copies().values():
            if device == "cpu":
                stage.dst_bytes[:] = ~expected
                timer(1)
                np.testing.assert_array_equal(stage.dst_bytes, expected)
            else:
                runner.device.upload(stage.dst, expected)
                timer(1)
                np.testing.assert_array_equal(runner.device.download(stage.dst), ~expected)


@pytest.mark.parametrize("device", DEVICES)
def test_copy_that_works_only_while_warming_up_is_caught(monkeypatch, device):
    real_copy, calls = restride.copy, []

    def lazy_copy(dst, src, **options):
        if not calls:
            real_copy(dst, src, **options)
        calls.append(None)

    monkeypatch.setattr(restride, "copy", lazy_copy)
    outcome = measure(CASES[0], device).outcomes["restride"]
    assert (outcome.status, outcome.seconds, outcome.share) == ("wrong", None, None)


def test_one_unwritten_byte_is_caught(monkeypatch):
    def copy_all_but_last(dst, src):
        dst[:-1] = src[:-1]

    monkeypatch.setattr(restride, "copy", copy_all_but_last)
    outcome = measure(make_case("a", "uint8", [2**20 + 5])).outcomes["restride"]
    assert outcome.status == "wrong"
    assert outcome.reason.endswith(f"byte {2**20 + 4}")


def test_changed_nan_payload_is_caught(monkeypatch):
    def copy_as_numbers(dst, src):
        dst[...] = np.where(np.isnan(src), np.float32("nan"), src)

    monkeypatch.setattr(restride, "copy", copy_as_numbers)
    assert measure(CASES[0]).outcomes["restride"].status == "wrong"


def test_result_of_another_length_differs():
    assert first_difference(np.zeros(9, np.uint8), np.zeros(8, np.uint8)) == 8


def test_peer_that_cannot_run_a_case_does_not_stop_the_others():
    skip_unless_usable("torch", "cpu")
    outcomes = measure(make_case("a", "S3", [5, 4], axes=[1, 0]), peers=["torch", "numpy"]).outcomes
    assert [outcome.status for outcome in outcomes.values()] == ["ok", "failed", "ok"]
    assert "no dtype" in outcomes["torch"].reason


def test_torch_gets_the_same_thread_count_and_keeps_its_own():
    torch = pytest.importorskip("torch")
    before = torch.get_num_threads()
    (workload,) = random_workloads(CASES[:1])
    with Runner("cpu", ["torch"]) as runner:
        stage = runner.device.stage(workload, expected_bytes(workload, 1))
        runner.device.threads = before + 1
        with runner.contenders["torch"].prepare(stage):
            assert torch.get_num_threads() == before + 1
    assert torch.get_num_threads() == before


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("device", DEVICES)
def test_jax_writes_into_its_donated_destination(monkeypatch, device, case):
    skip_unless_usable("jax", device)
    import jax

    real_jit, reused = jax.jit, []

    def watching_jit(function, **options):
        compiled = real_jit(function, **options)

        def call(dst, base):
            address = dst.unsafe_buffer_pointer()
            result = compiled(dst, base).block_until_ready()
            reused.append(result.unsafe_buffer_pointer() == address)
            return result

        return call if "donate_argnums" in options else compiled

    monkeypatch.setattr(jax, "jit", watching_jit)
    assert measure(case, device, ["jax"]).outcomes["jax"].status == "ok"
    assert set(reused) == {True}


@pytest.mark.parametrize("threads", [1, 2, 3, 16])
@pytest.mark.parametrize("shape", [(1,), (1, 3), (2, 2, 2, 2, 2), (7, 1, 33)])
def test_expected_bytes_do_not_depend_on_the_thread_count(shape, threads):
    src = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)[::-1].T
    dst = np.zeros(src.shape, src.dtype)
    copy_on_threads(dst, src, threads)
    assert dst.tobytes() == src.tobytes()


@pytest.mark.parametrize("threads", [1, 2, 5])
@pytest.mark.parametrize("size", [1, 4096, 4097, 100_003])
def test_team_copies_exactly_the_bytes_asked(threads, size):
    src = np.random.default_rng(0).integers(1, 256, size, np.uint8)
    padded = np.zeros(size + 2, np.uint8)
    team = MemcpyTeam(threads)
    team.memcpy(padded[1:-1], src)()
    assert padded.tobytes() == b"\0" + src.tobytes() + b"\0"
    team.close()


def test_team_uses_the_same_threads_for_every_copy(monkeypatch):
    users = []
    monkeypatch.setattr(ctypes, "memmove", lambda *_: users.append(threading.current_thread()))
    team = MemcpyTeam(3)
    copy = team.memcpy(np.empty(3 * 4096, np.uint8), np.empty(3 * 4096, np.uint8))
    copy()
    copy()
    team.close()
    assert (len(users), len(set(users))) == (6, 3)


def test_median_is_per_call_and_ignores_outliers():
    seconds_per_call = iter([0.001, 0.002, 5.0, 0.002, 0.0, 0.002, 0.002, 9.0])
    batches = []

    def timer(calls):
        batches.append(calls)
        return calls * next(seconds_per_call)

    assert median_seconds(timer) == pytest.approx(0.002)
    assert batches == [1] + [10] * 7


def test_summary_counts_only_right_results():
    outcomes = [Outcome("ok", 1, 0.8), Outcome("wrong"), Outcome("ok", 4, 0.2), Outcome("failed")]
    results = [
        CaseResult(case, {"one_thread": 0.8}, {"peer": outcome})
        for case, outcome in zip(CASES, outcomes, strict=False)
    ]
    assert summarize(results, "peer") == Summary(2, pytest.approx(0.4), 0.2, "flip-and-crop")
    assert summarize(results[1:2], "peer") == Summary(0, None, None, None)
