"""Runs a recipe on the CPU's threads."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

import restride
from restride.random import _host_code
from restride.random._fill import Call
from restride.random._recipes import Recipe

# Each task takes longer than starting a thread, and is short enough for Ctrl-C to feel prompt.
BLOCKS_PER_TASK = 1 << 17


class HostFiller:
    alignment = 1

    def __init__(self, recipe: Recipe, dtype: np.dtype[Any]) -> None:
        self.block_bytes = recipe.block_bytes
        self._kernel = _host_code.kernel(recipe)
        self._dtype = dtype

    def write_blocks(self, call: Call, address: int, first: int, count: int) -> None:
        if count <= BLOCKS_PER_TASK:
            self._kernel(address, first, count, *call)
            return

        def run_task(offset: int) -> None:
            blocks = min(BLOCKS_PER_TASK, count - offset)
            self._kernel(address + offset * self.block_bytes, first + offset, blocks, *call)

        _Team(run_task, range(0, count, BLOCKS_PER_TASK)).run()

    def scratch(self, size: int) -> tuple[NDArray[Any], int]:
        array = np.empty(size, self._dtype)
        return array, array.ctypes.data

    def copy(self, dst: NDArray[Any], src: NDArray[Any]) -> None:
        restride.copy(dst, src)


class _Team:
    """Threads that last for one call, so that a fork has none to lose."""

    def __init__(self, run_task: Callable[[int], None], tasks: range) -> None:
        self._run_task = run_task
        self._tasks = iter(tasks)
        self._helper_count = min(restride.get_num_threads(), len(tasks)) - 1
        self._changed = threading.Condition()
        self._busy_helpers = 0

    def run(self) -> None:
        try:
            for _ in range(self._helper_count):
                try:
                    threading.Thread(target=self._help, name="restride-random").start()
                except RuntimeError:
                    break  # Out of threads, or Python is shutting down.
            while (task := self._claim(busy=0)) is not None:
                self._run_task(task)
        finally:
            self._finish()

    def _claim(self, busy: int) -> int | None:
        with self._changed:
            task = next(self._tasks, None)
            if task is not None:
                self._busy_helpers += busy
            return task

    def _help(self) -> None:
        while (task := self._claim(busy=1)) is not None:
            try:
                self._run_task(task)
            finally:
                with self._changed:
                    self._busy_helpers -= 1
                    self._changed.notify()

    def _finish(self) -> None:
        """Wait for the helpers even through Ctrl-C: what they write to may be freed next."""
        interruption = None
        while True:
            try:
                with self._changed:
                    self._tasks = iter(())
                    self._changed.wait_for(lambda: self._busy_helpers == 0)
                break
            except KeyboardInterrupt as error:
                interruption = error
        if interruption is not None:
            raise interruption
