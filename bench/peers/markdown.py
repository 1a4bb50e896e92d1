"""The page that the benchmark prints."""

import os
import platform
import re
import textwrap
from pathlib import Path
from typing import NamedTuple


class Section(NamedTuple):
    title: str
    goals: list  # Rows of the first table.
    parts: list  # Paragraphs and tables.


def number(value):
    """About three significant digits."""
    return f"{value:,.{sum(value < limit for limit in (1, 10, 100))}f}"


def table(header, rows):
    lines = ["| " + " | ".join(map(str, row)) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def goal(job, ours, target, met, peer="", ratio=""):
    return job, ours, peer, ratio, target, "yes" if met else "no"


def versus(job, ours, peer, theirs, unit, times):
    """A goal of being `times` below the peer."""
    mine, other = f"{number(ours)} {unit}", f"{peer} {number(theirs)} {unit}"
    return goal(job, mine, f"{times}x", theirs / ours >= times, other, f"{number(theirs / ours)}x")


def kb_a_trial(cost, trials):
    return cost.figures["bytes"] / trials / 1000


def costs_table(costs, trials=None):
    """With `trials`, it also gives the size of what each side stored."""
    header = ["Job", "Seconds", "CPU seconds", "Peak MB", "With workers, MB"]
    rows = []
    for label, cost in costs.items():
        row = [label, number(cost.seconds), number(cost.cpu_seconds), f"{cost.largest_mb:,.0f}"]
        row.append(f"{cost.together_mb:,.0f}" if cost.together_mb else "")
        if trials:
            row.append(number(kb_a_trial(cost, trials)) if "bytes" in cost.figures else "")
        rows.append(row)
    return table([*header, "KB a trial"] if trials else header, rows)


def hardware():
    named = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = named[1] if named else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {processor} and {memory:.0f} GiB"


def page(bench, sections):
    versions = ", ".join(map(" ".join, bench.environments.versions.items()))
    goals = [row for section in sections for row in section.goals]
    parts = [f"{versions}. Python {platform.python_version()} on Linux, with {hardware()}."]
    if goals:
        parts.append(table(["Job", "evalledger", "Peer", "Ratio", "Goal", "Met"], goals))
    parts.append(
        "Each figure is a whole process with its bytecode compiled. evalledger has its default "
        "settings, and syncs every commit to disk. Sides take turns, and the best of "
        f"{bench.repeats} is shown unless a section says otherwise. Each side must report the "
        "count of trials and the pass rate that the input implies. CPU seconds include workers. "
        "Peak MB is the resident size of the largest process. *With workers* is the peak of all of "
        "evalledger's processes together, with shared pages counted once (PSS), sampled in a pass "
        "that is not timed."
    )
    for section in sections:
        parts += [f"## {section.title}", *section.parts]
    wrap = textwrap.TextWrapper(100, break_on_hyphens=False).fill
    return "\n\n".join(part if part.startswith("|") else wrap(part) for part in parts)
