"""Runs every kernel under compute-sanitizer's memcheck, and all that have shared memory under racecheck.

A first run of the C tests, without a tool, shows which kernels each case launches. The cheapest cases that
reach them all then run under each tool, and further cases fill the time that is left. A kernel counts only
if a process that launched it under the tool ended cleanly. Any report, failure or gap makes the status 1.
"""

import argparse
import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import count, zip_longest
from pathlib import Path

SUITES = [
    ("conformance", "cuda"),
    ("conformance", "cuda-portable"),
    ("conformance", "cuda-portable", "--shared-kb=64"),
    ("sparse", "cuda", "products"),
    ("tour", "cuda"),
]

# Each tool's flags, and the cases that one process takes. The tests check the runtime's errors themselves.
TOOLS = {
    "racecheck": (["--kernel-name-exclude", "kns=3cub"], 3),
    "memcheck": (["--padding", "256", "--report-api-errors", "no"], 8),
}

LAUNCH_BYTES = 20_000  # a case's cost is the bytes that it allocates, and this much for each launch
CASE_LINE = re.compile(r" *\d+\.\d{3} s  (.*)")


@dataclass(eq=False)
class Case:
    suite: tuple
    number: int
    name: str
    cost: int = 0
    kernels: set = field(default_factory=set)


@dataclass
class Run:
    status: int | None  # None if the time ran out
    log: Path
    cases: list = field(default_factory=list)
    kernels: set = field(default_factory=set)  # all that the plug-in holds
    sharing: set = field(default_factory=set)  # those launched with shared memory
    remarks: list = field(default_factory=list)


def is_ours(signature):
    """A probe is empty: the driver is only asked whether it loads."""
    return "cub::" not in signature and short_name(signature) != "probe"


def short_name(signature):
    return re.sub(r"^void |\(nf_\w+\)(?=\d)", "", signature).split("(")[0]


def read_log(run, suite):
    """Takes in what tests/support/witness.cu, the test program and the tool printed."""
    for line in run.log.read_text(errors="replace").splitlines():
        word, _, rest = line.partition(" ")
        if begun := CASE_LINE.fullmatch(line):
            run.cases.append(Case(suite, len(run.cases) + 1, begun[1]))
        elif word == "@kernel" and is_ours(rest):
            run.kernels.add(rest)
        elif word == "@bytes" and run.cases:
            run.cases[-1].cost += int(rest)
        elif word == "@launch" and run.cases:
            shared, _, name = rest.partition(" ")
            run.cases[-1].cost += LAUNCH_BYTES
            if name in run.kernels:
                run.cases[-1].kernels.add(name)
                if int(shared):
                    run.sharing.add(name)
        elif not word.startswith("@"):
            run.remarks.append(line)
    return run


def failed(run):
    """A process that ran out of time has failed only if it had something to report."""
    reports = r"FAIL |=+ (Invalid|Program hit|(Error|Warning|ERROR|WARN\w*): +(Race|Potential|\(Warp))"
    return run.status not in (0, None) or any(re.match(reports, line) for line in run.remarks)


class Session:
    def __init__(self, options):
        self.options, self.started, self.serial = options, time.monotonic(), count(1)
        self.folder = options.logs or options.build / "sanitize"
        self.folder.mkdir(parents=True, exist_ok=True)
        # A program loads the plug-in that lies beside it.
        shutil.copyfile(options.build / "libnearfield_witness.so", self.folder / "libnearfield_cuda.so")
        for program, *_ in SUITES:
            shutil.copyfile(options.build / program, self.folder / program)
            (self.folder / program).chmod(0o755)
        self.covered = {tool: set() for tool in TOOLS}
        self.tried = {tool: set() for tool in TOOLS}
        self.passed = dict.fromkeys(TOOLS, 0)
        self.failures = []

    def left(self, share=1.0):
        return self.started + share * self.options.seconds - time.monotonic()

    def run(self, suite, share, tool=None, cases=()):
        """Runs a test program until at most that share of the time has gone."""
        command = [self.folder.resolve() / suite[0], *suite[1:], "--quick", "--verbose"]
        environment = {**os.environ, "NEARFIELD_REQUIRE_GPU": "1"}
        if tool:
            common = ["--error-exitcode", "1", "--print-limit", "10", "--max-connections", "64"]
            command = [self.options.sanitizer, "--tool", tool, *common, *TOOLS[tool][0], *command]
            command.append("--cases=" + ",".join(str(case.number) for case in cases))
        if tool == "memcheck":  # in a pool, an overrun of one block may be a good access to the next
            command.append("--no-pools")
        log = self.folder / f"{next(self.serial):03}-{tool or 'plain'}-{'-'.join(suite)}.log"
        log.write_text(" ".join(map(str, command)) + "\n")
        with log.open("a") as output:
            child = subprocess.Popen(command, stdout=output, stderr=output, env=environment, process_group=0)
        status = None
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = child.wait(max(self.left(share), 0))
        finally:
            if status is None:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
        run = read_log(Run(status, log), suite)
        if failed(run):
            self.failures.append(run)
        return run

    def check(self, tool, cases, share):
        if self.left(share) < 0.03 * self.options.seconds:
            return None
        self.tried[tool].update(cases)
        return self.run(cases[0].suite, share, tool, cases)

    def check_all(self, pool, batches, share):
        runs = pool.map(lambda batch: self.check(*batch, share), batches)
        for (tool, _), run in zip(batches, runs, strict=True):
            if run and run.status == 0 and not failed(run):
                self.passed[tool] += len(run.cases)
                self.covered[tool].update(*(case.kernels for case in run.cases))


def cover(cases, wanted):
    """Cheap cases that between them launch as many of the wanted kernels as can be."""
    chosen, wanted = [], set(wanted)
    while useful := [case for case in cases if case.kernels & wanted]:
        chosen.append(min(useful, key=lambda case: case.cost / len(case.kernels & wanted)))
        wanted -= chosen[-1].kernels
    return chosen


def batches_of(tool, cases, size):
    """Cases of one suite and similar cost go together, the cheapest first."""
    batches = []
    for suite in SUITES:
        own = sorted((case for case in cases if case.suite == suite), key=lambda case: case.cost)
        batches += [(tool, own[first : first + size]) for first in range(0, len(own), size)]
    return sorted(batches, key=lambda batch: batch[1][-1].cost)


def in_turn(lists):
    return [item for items in zip_longest(*lists) for item in items if item]


def sanitize(session, pool):
    """Returns the kernels that each tool should have seen, and those that no case launches."""
    plain_runs = list(pool.map(lambda suite: session.run(suite, 0.25), SUITES))
    # A case that launches the same kernels on a second back end adds nothing.
    distinct = {}
    for run in plain_runs:
        for case in run.cases if run.status is not None else run.cases[:-1]:
            distinct.setdefault((case.suite[0], case.number, frozenset(case.kernels)), case)
    cases = list(distinct.values())
    kernels = set().union(*(run.kernels for run in plain_runs))
    wanted = {"racecheck": set().union(*(run.sharing for run in plain_runs)), "memcheck": kernels}
    unfinished = "".join(f"; {run.log.name} ran out of time" for run in plain_runs if run.status is None)
    print(f"{len(kernels)} kernels, {len(cases)} cases{unfinished}", flush=True)

    def fresh(tool):
        return [case for case in cases if case.kernels & wanted[tool] and case not in session.tried[tool]]

    first = [batches_of(tool, cover(cases, wanted[tool]), size) for tool, (_, size) in TOOLS.items()]
    session.check_all(pool, in_turn(reversed(batches) for batches in first), 0.7)

    # What a slow case held up gets a second chance, in a process of its own.
    again, further = [], []
    for tool, (_, size) in TOOLS.items():
        held_up = cover(cases, wanted[tool] - session.covered[tool])
        again += batches_of(tool, held_up, 1)
        further.append(batches_of(tool, [case for case in fresh(tool) if case not in held_up], 3 * size))
    session.check_all(pool, again, 1)
    session.check_all(pool, in_turn(further), 1)
    return wanted, kernels.difference(*(case.kernels for case in cases))


def report(session, wanted, unreached):
    for run in session.failures[:4]:
        remarks = [line for line in run.remarks[1:] if "Host Frame" not in line and line.strip("= ")]
        print(f"FAILED with status {run.status}: {run.log}", *(r[:200] for r in remarks[:8]), sep="\n  ")
    if session.failures[4:]:
        print("FAILED too:", *(run.log.name for run in session.failures[4:]))
    gaps = {"no case launches": unreached}
    for tool in TOOLS:
        seen = wanted[tool] & session.covered[tool]
        print(f"{tool}: {len(seen)} of {len(wanted[tool])} kernels clean, in {session.passed[tool]} cases")
        gaps[f"not cleared by {tool}"] = wanted[tool] - seen - unreached
    for title, kernels in gaps.items():
        if kernels:
            print(f"{title}:", "; ".join(sorted(map(short_name, kernels)))[:1500])
    good = bool(wanted["memcheck"]) and not session.failures and not any(gaps.values())
    print(f"{'passed' if good else 'FAILED'} in {time.monotonic() - session.started:.0f} s")
    return good


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="holds libnearfield_witness.so and the C test programs")
    parser.add_argument("--seconds", type=float, default=100, help="for the whole run")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--logs", type=Path, help="a folder for the logs, instead of BUILD/sanitize")
    parser.add_argument("--sanitizer", default="compute-sanitizer")
    options = parser.parse_args()
    session = Session(options)
    with ThreadPoolExecutor(options.jobs) as pool:
        return 0 if report(session, *sanitize(session, pool)) else 1


if __name__ == "__main__":
    sys.exit(main())
