"""`restride bench`: from parsed options to a table, a JSON file and a chart."""

import json
import os
import sys
from argparse import Namespace
from collections.abc import Collection, Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from restride._bench import calls, plot, random_contenders, random_suite, sweep, transfer
from restride._bench.capacity import check_capacity
from restride._bench.cases import EVERYDAY_CASES, load_cases, make_case, select_cases
from restride._bench.errors import UsageError
from restride._bench.generator import random_cases
from restride._bench.progress import Progress
from restride._bench.report import Table, json_report
from restride._bench.results import CaseResult
from restride._bench.runner import PEERS, Runner
from restride._bench.workloads import Workload, npy_workload

# The JSON report, and the cases that restride did not get right.
_Findings = tuple[dict[str, object], list[str]]

# It takes seconds a case, so it runs only when asked for.
_SLOW_PEER = "torch.compile"


def run_bench(options: Namespace) -> bool:
    """Run the benchmark, and return whether restride got every case right."""
    _check_combination(options)
    _check_outputs(options)
    if options.saved:
        _write(options.plot, plot.draw([plot.load_panel(path) for path in options.saved]))
        return True

    report, faults = SUITES[options.suite](options)
    if options.json is not None:
        _write(options.json, json.dumps(report, indent=2) + "\n")
    if faults:
        print(f"restride: no correct result for {', '.join(faults)}", file=sys.stderr)
    elif options.plot is not None:
        _write(options.plot, plot.draw([plot.make_panel(report)]))
    return not faults


def _run_transfers(options: Namespace) -> _Findings:
    peers = _choose_peers(options.peers, transfer.PEERS, "in --suite transfer")
    return transfer.run_transfers(peers, options.only)


def _run_random(options: Namespace) -> _Findings:
    known = random_contenders.PEERS[options.device]
    # cuRAND is no Python module, so every peer is tried.
    asked = ",".join(known) if options.peers in (None, "all") else options.peers
    peers = _choose_peers(asked, known, f"in --suite random on --device {options.device}")
    return random_suite.run_fills(options.device, peers, options.only)


def _run_calls(options: Namespace) -> _Findings:
    return calls.run_calls(options.device, options.only)


def _run_copies(options: Namespace) -> _Findings:
    asked = options.peers
    if asked is None and options.suite == "sweep":
        asked = sweep.PEERS[options.device]
    peers = _choose_peers(asked, PEERS[options.device], f"on --device {options.device}")
    workloads = _choose_workloads(options)
    if options.allocate:
        workloads = _into_new_arrays(workloads)

    with Runner(options.device, peers, options.allocate) as runner:
        cases = [workload.case for workload in workloads]
        check_capacity(runner, cases, source_is_mapped=options.npy is not None)
        results = _measure_and_print(runner, workloads)
        report = json_report(options.suite, runner, results)
    return report, [each.case.name for each in results if each.outcomes["restride"].status != "ok"]


SUITES = {
    "copy": _run_copies,
    "sweep": _run_copies,
    "calls": _run_calls,
    "transfer": _run_transfers,
    "random": _run_random,
}


def _check_combination(options: Namespace) -> None:
    single_array = options.shape is not None or options.npy is not None
    if options.saved:
        chosen = options.suite != "copy" or options.device != "cpu" or options.allocate
        if options.plot is None or chosen or options.json or options.peers or options.only:
            raise UsageError("--from measures nothing; give it --plot FILE and no other option")
    if options.suite != "copy" and (single_array or options.cases or options.random):
        raise UsageError(f"--suite {options.suite} has its own cases; pick among them with --only")
    if options.suite not in plot.SUITES and (options.allocate or options.plot):
        raise UsageError("--allocate and --plot go only with --suite copy or sweep; leave them out")
    if options.suite == "calls" and options.peers is not None:
        raise UsageError("each case of --suite calls has its own peer; leave --peers out")
    if options.random is None and (options.seed is not None or options.gap_free):
        raise UsageError("--seed and --gap-free go only with --random; add it or leave them out")
    if options.dtype is not None and options.shape is None:
        raise UsageError("--dtype goes only with --shape; add --shape or leave --dtype out")
    if options.axes is not None and not single_array:
        raise UsageError("--axes goes only with --shape or --npy; add one or leave --axes out")
    if options.only is not None and single_array:
        raise UsageError("--only picks among several cases; leave it out with --shape or --npy")


def _choose_peers(text: str | None, known: Collection[str], where: str) -> list[str]:
    names = list(dict.fromkeys(name.strip().lower() for name in (text or "").split(",")))
    if text is None or names == ["all"]:
        installed = [name for name in known if find_spec(name.partition(".")[0]) is not None]
        return [name for name in installed if text is not None or name != _SLOW_PEER]
    if names == ["none"]:
        return []
    for name in names:
        if name not in known:
            raise UsageError(
                f"{name!r} is not a peer {where}; "
                f"choose among {','.join(known)}, or write all or none alone"
            )
    return names


def _choose_workloads(options: Namespace) -> list[Workload]:
    if options.npy is not None:
        return [npy_workload(options.npy, options.axes)]
    if options.shape is not None:
        dtype = "float32" if options.dtype is None else options.dtype
        axes = options.axes or list(reversed(range(len(options.shape))))
        name = f"{'x'.join(map(str, options.shape))}-{dtype}"
        cases = [make_case(name, dtype, options.shape, axes=axes)]
    elif options.suite == "sweep":
        cases = sweep.sweep_cases()
    elif options.random is not None:
        cases = random_cases(options.random, options.seed or 0, gap_free=options.gap_free)
    else:
        cases = load_cases(options.cases or EVERYDAY_CASES)
    if options.only is not None:
        cases = select_cases(cases, options.only)
    return [Workload(case) for case in cases]


def _into_new_arrays(workloads: Sequence[Workload]) -> list[Workload]:
    """A source in C order is left out, since the libraries would return it and copy nothing."""
    kept = [each for each in workloads if not each.case.source_is_c_ordered()]
    if not kept:
        raise UsageError("--allocate has nothing to copy from a source in C order; reorder it")
    return [replace(each, case=each.case.with_new_destination()) for each in kept]


def _measure_and_print(runner: Runner, workloads: Sequence[Workload]) -> list[CaseResult]:
    table, progress = Table(runner, [each.case for each in workloads]), Progress(len(workloads))
    print(table.heading(), flush=True)
    results = []
    try:
        runner.compile_ahead(workloads)
        for workload in workloads:
            progress.start_case(workload.case.name)
            results.append(runner.measure(workload, progress.show_step))
            progress.clear()
            print(table.row(results[-1]), flush=True)
    except MemoryError:
        raise UsageError("ran out of memory; free some, or use a smaller array") from None
    finally:
        progress.clear()
    print(table.summary(results), flush=True)
    return results


def _check_outputs(options: Namespace) -> None:
    """Find a bad path before the run, and leave any earlier results as they are."""
    if options.plot is not None:
        if options.plot.suffix.lower() != ".svg":
            raise UsageError(f"--plot draws SVG; give it a name ending in .svg, not {options.plot}")
        plot.require_matplotlib()
    taken = [path for path in (options.cases, options.npy, *(options.saved or ())) if path]
    for flag, path in ("--json", options.json), ("--plot", options.plot):
        if path is None:
            continue
        existed = os.path.lexists(path)
        try:
            path.open("a").close()
        except OSError as error:
            raise _unwritable(path, error) from None
        clashes = [other for other in taken if os.path.exists(other) and path.samefile(other)]
        clashes += [other for other in taken if os.path.realpath(other) == os.path.realpath(path)]
        if not existed:
            path.unlink()
        if clashes:
            raise UsageError(f"{flag} would overwrite {clashes[0]}; choose another path")
        taken.append(path)


def _write(path: Path, text: str) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise _unwritable(path, error) from None


def _unwritable(path: Path, error: OSError) -> UsageError:
    return UsageError(f"cannot write {path}: {error.strerror}; choose another path")
