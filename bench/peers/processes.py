"""Running a command as a whole process, and what that cost."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path

SAMPLE_S = 0.02


class Failed(Exception):
    """A side broke, or did other work than it was given."""


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float  # With its workers.
    largest_mb: float  # The peak resident size of the largest process.
    figures: dict  # What it printed.
    together_mb: float | None = None  # Of all its processes at once, where that was sampled.


@dataclass(frozen=True)
class Side:
    command: list
    folder: Path
    expected: dict = field(default_factory=dict)  # Figures that it must print.
    before: Callable[[], object] = lambda: None  # Not timed.
    after: Callable[[], dict] = dict  # Not timed. It gives more figures.
    once: bool = False  # It is too slow to repeat.
    forks: bool = False


def proportional_kb(pid):
    """A process and its descendants, with a page that they share counted once."""
    total, folder = 0, Path(f"/proc/{pid}")
    with suppress(OSError, IndexError):  # It has just ended.
        total += int((folder / "smaps_rollup").read_text().split("\nPss:")[1].split()[0])
        for children in folder.glob("task/*/children"):
            total += sum(map(proportional_kb, children.read_text().split()))
    return total


def figures_in(output):
    """evalledger prints one JSON object, and a script prints lines that are marked with @@."""
    if output.startswith("{"):
        return json.loads(output)
    lines = [json.loads(line[2:]) for line in output.splitlines() if line.startswith("@@")]
    return {name: value for line in lines for name, value in line.items()}


def check(label, figures, expected):
    for name, wanted in expected.items():
        found = figures
        for part in name.split("."):
            found = found[int(part)] if part.isdigit() else found.get(part)
        if found is None or abs(found - wanted) > 1e-6:
            raise Failed(f"{label} did other work: {name} is {found}, and should be {wanted}.")


def measure(label, side, variables, sampled=False):
    side.before()
    command, samples = list(map(str, side.command)), [0, 0]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": errors}
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=side.folder, env=variables, **streams) as process:
            while not (ended := os.wait4(process.pid, os.WNOHANG if sampled else 0))[0]:
                samples.append(proportional_kb(process.pid))
                time.sleep(SAMPLE_S)
        seconds, (_, status, usage) = time.perf_counter() - began, ended
        output.seek(0)
        errors.seek(0)
        if status:
            said = output.read()[-1000:] + errors.read()[-3000:]
            raise Failed(f"{label} exited {os.waitstatus_to_exitcode(status)}:\n{said}")
        figures = figures_in(output.read()) | side.after()
    check(label, figures, side.expected)
    # A sample that meets a fork counts pages twice, so a level must last for two of them.
    peak_kb = max(usage.ru_maxrss, *map(min, pairwise(samples)))
    together_mb = peak_kb / 1024 if sampled else None
    cpu_seconds = usage.ru_utime + usage.ru_stime
    return Cost(seconds, cpu_seconds, usage.ru_maxrss / 1024, figures, together_mb)


def race(sides, repeats, variables):
    """Each side's fastest repeat. Sides take turns, so that a noisy minute falls on all of them."""
    together = {  # Sampling slows a process, so it has a pass of its own.
        label: measure(label, side, variables, sampled=True).together_mb
        for label, side in sides.items()
        if side.forks
    }
    costs = {label: [] for label in sides}
    for repeat in range(repeats):
        for label, side in sides.items():
            if not (side.once and repeat):
                costs[label].append(cost := measure(label, side, variables))
                print(f"{cost.seconds:8.2f} s  {label}", file=sys.stderr)
    return {
        label: replace(min(each, key=lambda cost: cost.seconds), together_mb=together.get(label))
        for label, each in costs.items()
    }
