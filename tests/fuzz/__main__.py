"""Runs fuzz targets one after another, each in a process of its own so that a crash is reported."""

import argparse
import faulthandler
import multiprocessing
import sys
import time

from fuzz import TARGETS, try_input

HANG_SECONDS = 120


def run(target, options, current):
    faulthandler.enable()
    deadline, accepted = time.monotonic() + options.seconds, 0
    for tried, current.value in enumerate(range(options.first, options.first + options.count), 1):
        if tried % 16 == 1:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        accepted += try_input(target, current.value)
        if time.monotonic() > deadline:
            break
    faulthandler.cancel_dump_traceback_later()
    print(f"{target}: {tried} inputs, {accepted} accepted, {time.process_time():.0f} s of CPU")


def main():
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--seconds", type=float, default=10, help="how long each target runs")
    parser.add_argument("--first", type=int, default=0, help="the number of the first input")
    parser.add_argument("--count", type=int, default=1 << 62, help="the most inputs to try")
    options = parser.parse_args()
    if not set(options.targets) <= set(TARGETS) or options.count < 1:
        parser.error(f"choose among {', '.join(TARGETS)}, and a count of at least 1")

    failed = False
    for target in options.targets or TARGETS:
        current = multiprocessing.RawValue("q", options.first)
        process = multiprocessing.Process(target=run, args=(target, options, current))
        process.start()
        process.join()
        if process.exitcode:
            print(f"{target}: FAILED with status {process.exitcode} at input {current.value}")
            sys.stdout.flush()
            failed = True
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
