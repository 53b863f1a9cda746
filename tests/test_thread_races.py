"""Contention for the thread pool. `make sanitize` runs this under ThreadSanitizer."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from copy_cases import expected_block, random_block, random_pair
from test_copy_generated import small_scale_tuning

import restride as rs
from restride import _dispatch
from restride._host_program import instruction_sets


def copy_and_check(rng):
    dst, src = random_pair(rng, 60_000)
    dst_block, src_block = random_block(rng, dst.size), random_block(rng, src.size)
    expected = expected_block(dst, dst_block, src, src_block)
    rs.copy(dst.view(dst_block), src.view(src_block))
    assert np.array_equal(dst_block, expected), (dst, src)


@pytest.mark.parametrize("instruction_set", instruction_sets())
def test_callers_share_the_pool_while_its_size_and_the_plans_change(instruction_set, rounds):
    def call(seed):
        rng = np.random.default_rng(seed)
        for _ in rounds(25):
            threads = int(rng.integers(2, 9))
            _dispatch.set_host_tuning(small_scale_tuning(rng, instruction_set, threads))
            copy_and_check(rng)

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(call, range(8)))


def test_callers_share_one_plan_and_one_source():
    _dispatch.set_host_tuning(_dispatch.host_tuning()._replace(threads=4, bytes_per_thread=1))
    source = np.arange(256 * 512, dtype="i4").reshape(256, 512).T

    def call(_):
        return all(np.array_equal(rs.contiguous(source), source) for _ in range(10))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(call, range(8)))
