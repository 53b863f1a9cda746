"""Progress on standard error."""

import shutil
import sys


class Progress:
    """Rewrites one line on a terminal. Elsewhere it writes one line a case."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._started = 0
        self._label = ""
        self._shown_width = 0
        self._on_terminal = sys.stderr.isatty()

    def start_case(self, name: str) -> None:
        self._started += 1
        self._label = f"[{self._started}/{self._total}] {name}"
        if not self._on_terminal:
            print(self._label, file=sys.stderr, flush=True)

    def show_step(self, step: str) -> None:
        if self._on_terminal:
            self.clear()
            # A line that wraps could not be erased.
            text = f"{self._label}: {step}"[: shutil.get_terminal_size().columns - 1]
            self._shown_width = len(text)
            print(text, end="", file=sys.stderr, flush=True)

    def clear(self) -> None:
        if self._shown_width:
            print(f"\r{' ' * self._shown_width}\r", end="", file=sys.stderr, flush=True)
            self._shown_width = 0
