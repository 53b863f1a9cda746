"""`restride bench`: from parsed options to a table and a JSON file."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Collection, Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

from restride._bench import random_contenders, random_suite, transfer
from restride._bench.capacity import check_capacity
from restride._bench.cases import EVERYDAY_CASES, Case, load_cases, make_case, select_cases
from restride._bench.contenders import PEERS
from restride._bench.errors import UsageError
from restride._bench.generator import random_cases
from restride._bench.progress import Progress
from restride._bench.report import Table, json_report
from restride._bench.results import CaseResult
from restride._bench.runner import Runner
from restride._bench.workloads import Workload, npy_workload, random_workloads


def run_bench(options: Namespace) -> bool:
    """Run the benchmark, and return whether restride got every case right."""
    _check_combination(options)
    suites = {"copy": _run_copies, "transfer": _run_transfers, "random": _run_random}
    faults = suites[options.suite](options)
    if faults:
        print(f"restride: no correct result for {', '.join(faults)}", file=sys.stderr)
    return not faults


def _run_transfers(options: Namespace) -> list[str]:
    peers = _choose_peers(options.peers, transfer.PEERS, "in --suite transfer")
    if options.json is not None:
        _check_writable(options.json, input_path=None)
    report, faults = transfer.run_transfers(peers, options.only)
    if options.json is not None:
        _write_json(options.json, report)
    return faults


def _run_random(options: Namespace) -> list[str]:
    known = random_contenders.PEERS[options.device]
    # cuRAND is no Python module, so every peer is tried.
    asked = ",".join(known) if options.peers is None else options.peers
    peers = _choose_peers(asked, known, f"in --suite random on --device {options.device}")
    if options.json is not None:
        _check_writable(options.json, input_path=None)
    report, faults = random_suite.run_fills(options.device, peers, options.only)
    if options.json is not None:
        _write_json(options.json, report)
    return faults


def _run_copies(options: Namespace) -> list[str]:
    peers = _choose_peers(options.peers, PEERS[options.device], f"on --device {options.device}")
    cases, workloads = _choose_workloads(options)
    if options.json is not None:
        _check_writable(options.json, input_path=options.cases or options.npy)

    with Runner(options.device, peers) as runner:
        check_capacity(runner, cases, source_is_mapped=options.npy is not None)
        results = _measure_and_print(runner, cases, workloads)
        if options.json is not None:
            _write_json(options.json, json_report(runner, results))

    return [each.case.name for each in results if each.outcomes["restride"].status != "ok"]


def _check_combination(options: Namespace) -> None:
    single_array = options.shape is not None or options.npy is not None
    if options.suite != "copy" and (single_array or options.cases or options.random):
        raise UsageError(f"--suite {options.suite} has its own cases; pick among them with --only")
    if options.random is None and (options.seed is not None or options.gap_free):
        raise UsageError("--seed and --gap-free go only with --random; add it or leave them out")
    if options.dtype is not None and options.shape is None:
        raise UsageError("--dtype goes only with --shape; add --shape or leave --dtype out")
    if options.axes is not None and not single_array:
        raise UsageError("--axes goes only with --shape or --npy; add one or leave --axes out")
    if options.only is not None and single_array:
        raise UsageError("--only picks among several cases; leave it out with --shape or --npy")


def _choose_peers(text: str | None, known: Collection[str], where: str) -> list[str]:
    if text is None:
        return [name for name in known if find_spec(name) is not None]
    names = list(dict.fromkeys(name.strip().lower() for name in text.split(",")))
    if names == ["none"]:
        return []
    for name in names:
        if name not in known:
            raise UsageError(
                f"{name!r} is not a peer {where}; "
                f"choose among {','.join(known)}, or write none alone"
            )
    return names


def _choose_workloads(options: Namespace) -> tuple[list[Case], Iterable[Workload]]:
    if options.npy is not None:
        workload = npy_workload(options.npy, options.axes)
        return [workload.case], [workload]
    if options.shape is not None:
        dtype = "float32" if options.dtype is None else options.dtype
        axes = options.axes or list(reversed(range(len(options.shape))))
        name = f"{'x'.join(map(str, options.shape))}-{dtype}"
        cases = [make_case(name, dtype, options.shape, axes=axes)]
    else:
        if options.random is not None:
            cases = random_cases(options.random, options.seed or 0, gap_free=options.gap_free)
        else:
            cases = load_cases(options.cases or EVERYDAY_CASES)
        if options.only is not None:
            cases = select_cases(cases, options.only)
    return cases, random_workloads(cases)


def _measure_and_print(
    runner: Runner, cases: Sequence[Case], workloads: Iterable[Workload]
) -> list[CaseResult]:
    table, progress = Table(runner, cases), Progress(len(cases))
    print(table.heading(), flush=True)
    results = []
    try:
        for workload in workloads:
            progress.start_case(workload.case.name)
            results.append(runner.measure(workload, progress.show_step))
            progress.clear()
            print(table.row(results[-1]), flush=True)
    except MemoryError:
        name = cases[len(results)].name
        raise UsageError(f"ran out of memory at {name}; use a smaller array") from None
    finally:
        progress.clear()
    print(table.summary(results), flush=True)
    return results


def _check_writable(path: Path, input_path: Path | None) -> None:
    """Find a bad path before the run, and leave any earlier results as they are."""
    existed = os.path.lexists(path)
    try:
        path.open("a").close()
    except OSError as error:
        raise _unwritable(path, error) from None
    if not existed:
        path.unlink()
    elif input_path is not None and path.samefile(input_path):
        raise UsageError(f"--json would overwrite the input {input_path}; choose another path")


def _write_json(path: Path, report: dict[str, object]) -> None:
    try:
        path.write_text(json.dumps(report, indent=2) + "\n")
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"cannot write {path}: {error.strerror}; give --json another path")
