"""What a call must not do. `restride bench --suite calls` times the calls."""

import logging
import subprocess
import sys

import numpy as np
import pytest
from support.python_calls import python_calls

import restride as rs
from restride._engine import host_plans

LOADED_ON_IMPORT = {
    "_api": "contiguous copy handlers import_hooks results settings",
    "_base": "arguments dlpack_names dtypes",
    "_buffer": "adopt buffer dlpack_import export ledger memory order pipeline "
    "plain_tensors torch_facts torch_guard",
    "_cpu": "_host_program machine",
    "_cuda": "calls holds launch ordering",
    "_engine": "allocation call check host_plans plan plans",
    "_exchange": "cupy_arrays interfaces jax_arrays numpy_arrays torch_tensors",
    "_layout": "geometry indexing layout transforms",
}


@pytest.fixture(autouse=True)
def _no_plans_yet():
    host_plans.set_host_tuning(host_plans.host_tuning())


@pytest.mark.parametrize("dtype", ["u1", "f4", "V3", "u1,f8"])
@pytest.mark.parametrize("side", [5, 100, 1100])
def test_a_repeated_copy_runs_no_python(side, dtype):
    src = np.ones((side, side + 1), dtype).T
    dst = np.zeros(src.shape, dtype)
    for _ in range(1 + (32 << 20) // max(src.nbytes, 10_000)):
        rs.copy(dst, src)
    with python_calls() as calls:
        rs.copy(dst, src)
        rs.asbuffer(dst).copy_(rs.asbuffer(src))
    assert calls == []


def test_new_small_shapes_are_not_planned():
    data = np.arange(200 * 200, dtype="i4").reshape(200, 200)
    with python_calls() as calls:
        for side in range(1, 180):
            src = data[:side, : side + 1].T
            rs.copy(dst := np.empty(src.shape, "i4"), src)
            assert np.array_equal(dst, src)
    assert calls == []


def test_a_small_shape_that_keeps_coming_is_planned_once():
    dst, src = np.zeros((64, 64), "f4"), np.ones((64, 64), "f4").T
    with python_calls() as calls:
        for _ in range(5000):
            rs.copy(dst, src)
    assert calls.count("plan_host") == 1


def test_a_logger_that_is_not_listening_costs_no_plan(caplog):
    dst, logger = rs.asbuffer(np.zeros((8, 8))), logging.getLogger("copies")
    src = rs.asbuffer(np.ones((8, 8))).T
    with pytest.raises(TypeError, match="logger must be"):
        dst.copy_(src, logger="copies")
    assert not dst.as_numpy().any()
    with caplog.at_level(logging.INFO, "copies"), python_calls() as calls:
        dst.copy_(src, logger=logger)
    assert calls == []
    with caplog.at_level(logging.DEBUG, "copies"):
        dst.copy_(src, logger=logger)
    assert caplog.messages == [str(rs.explain(dst, src))]


def test_importing_loads_no_planner_and_no_other_package():
    script = """
import sys, numpy
before = set(sys.modules)
import restride
print(*sorted(set(sys.modules) - before))
"""
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    ours = [name.split(".")[1:] for name in loaded if name.startswith("restride.")]
    assert {folder for folder, *_ in ours} == set(LOADED_ON_IMPORT)
    for folder, expected in LOADED_ON_IMPORT.items():
        assert [parts[1] for parts in ours if parts[0] == folder and parts[1:]] == expected.split()
    packages = {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names
    assert {name for name in packages if "cython" not in name} == {"restride"}
