"""Time every command as a whole process, and its Python twin, at several sizes.

    python bench/wide.py [DATA] [--store team] [--shape long] [--sizes 100 1000] [--only import]

A size is the trials of one run, each with 8 tool calls of 1 KB. The other shapes hold as many
bytes in 20 long trajectories, in 20 large states, or in runs of 10 trials. Inputs are generated.
DATA is the folder of public data, whose sets are then imported too, at their own size.

Memory is that of the largest process. The twins run in one child, warmed on a tiny project.
Growth is the largest size over the one before: the worst is first, and then the slowest.
"""

import argparse
import compileall
import os
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from desk import stores
from wide_inputs import shape_of, write_input, write_project
from wide_jobs import JOBS, with_needs

COMMAND = [sys.executable, "-Pm", "evalledger"]
PUBLIC = ("inspect", "tau-bench-airline", "tau2-airline-sonnet", "agentdojo", "atif", "otel")
PUBLIC += ("openai-chat", "anthropic-messages")
WARMING = 50
# It answers each line of folder, ledger and expression with the seconds taken.
TWINS = """
import os, sys, time, traceback, evalledger
names = {name: getattr(evalledger, name) for name in evalledger.__all__}
answers, sys.stdout = sys.stdout, sys.stderr
for line in sys.stdin:
    folder, os.environ["EVALLEDGER_URL"], expression = line.split("\\t")
    os.chdir(folder)
    began = time.perf_counter()
    try:
        eval(expression, names)
    except Exception:
        traceback.print_exc()
        began = float("nan")
    print(time.perf_counter() - began, file=answers, flush=True)
"""
HAS_MODEL = """
from evalledger.api.scrubbing import trace_scrubber
from evalledger.api.settings import Project
trace_scrubber(Project())
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def as_process(command):
    """None if it fails. A check that objects or cannot tell has done its job."""
    with tempfile.TemporaryFile() as errors:
        began = time.perf_counter()
        child = subprocess.Popen(
            [*COMMAND, *shlex.split(command)], stdout=subprocess.DEVNULL, stderr=errors
        )
        _, status, used = os.wait4(child.pid, 0)
        cost = Cost(time.perf_counter() - began, used.ru_maxrss / 1024)
        child.returncode = os.waitstatus_to_exitcode(status)
        is_verdict = command.startswith(("gate", "ci", "drift", "suite gap", "suite scan"))
        if child.returncode in ((0, 1, 3) if is_verdict else (0,)):
            return cost
        errors.seek(0)
        print(f"{command}: exit {child.returncode}", errors.read().decode(), file=sys.stderr)
        return None


class Twins(subprocess.Popen):
    def __init__(self):
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        super().__init__([sys.executable, "-Pc", TWINS], text=True, **pipes)

    def seconds(self, expression):
        """None if it fails."""
        line = os.getcwd(), os.environ["EVALLEDGER_URL"], expression
        print(*line, sep="\t", file=self.stdin, flush=True)
        return None if (answer := self.stdout.readline()) == "nan\n" else float(answer)


def play(jobs, size, options, new_place, twins=None):
    """The cost of each job, in a new project and ledger. With `twins`, the seconds of its twin."""
    shape, inputs = shape_of(options.shape, size), Path(f"inputs-{size}").absolute()
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder, chdir(folder):
        write_project(shape)
        os.environ["EVALLEDGER_URL"] = new_place().url
        remote = new_place().bucket if options.store == "team" else Path(folder, "remote").as_uri()
        if shape.runs > 1 and any(job.name.startswith("run") for job in jobs):
            others = f"for n in range({shape.runs}): run(tools='live', seed=n + 1, name=f'r{{n}}')"
            script = f"from evalledger import run\n{others}"
            subprocess.run([sys.executable, "-Pc", script], check=True)
        found = {}
        for job in jobs:
            print(f"{size:,}: {job.name}{', twin' if twins else ''}", file=sys.stderr)
            places = {"remote": remote, "new": "{new}" in job.command and new_place().url}
            if job.format:
                places["input"] = inputs / job.format
                write_input(job.format, shape, places["input"])
            if twins:
                found[job.name] = twins.seconds(job.twin.format(**places))
            else:
                quoted = {name: shlex.quote(str(place)) for name, place in places.items()}
                found[job.name] = as_process(job.command.format(**quoted))
        return found


def import_public(data, new_place):
    print("\n| Public data | Seconds | MB |\n|---|---|---|")
    costs = []
    for name in PUBLIC:
        costs.append(
            as_process(shlex.join(["import", str(data / name), "--ledger", new_place().url]))
        )
        cells = "{:.2f} | {:.0f}".format(*costs[-1]) if costs[-1] else "failed | "
        print(f"| import {name} | {cells} |")
    return costs


def print_table(names, commands, twins):
    """Both are by size, and then by name."""
    sizes = list(commands)

    def growth(name):
        before, last = (commands[size][name] for size in (sizes * 2)[-2:])
        return [b / a for a, b in zip(before, last, strict=True)] if before and last else None

    def badness(name):
        factors, last = growth(name), commands[sizes[-1]][name]
        return (round(max(factors)), last.seconds) if factors else (float("inf"), 0)

    heads = [f"{size:,}: s, MB" for size in sizes] + [f"twin {size:,}: s" for size in twins]
    print("| Command |", " | ".join(heads), "| Growth: time, memory |")
    print("|---" * (len(heads) + 2) + "|")
    for name in sorted(names, key=badness, reverse=True):
        cells = [(commands[size][name], "{0[0]:.2f}, {0[1]:.0f}") for size in sizes]
        cells += [(twins[size][name], "{:.3f}") for size in twins]
        cells.append((growth(name), "{0[0]:.1f}x, {0[1]:.1f}x"))
        texts = ("failed" if value is None else form.format(value) for value, form in cells)
        print(f"| {name} |", " | ".join(texts), "|")


def read_options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", nargs="?", type=lambda text: Path(text).resolve())
    parser.add_argument("--store", choices=["local", "team"], default="local")
    parser.add_argument("--shape", choices=["usual", "long", "state", "many"], default="usual")
    parser.add_argument("--sizes", nargs="+", default=["100,1000,10000"])
    parser.add_argument("--twins-up-to", type=int, default=1000, metavar="SIZE")
    parser.add_argument("--only", nargs="+", default=[""], metavar="NAME", help="Or its start.")
    options = parser.parse_args()
    options.sizes = sorted({int(size) for given in options.sizes for size in given.split(",")})
    if options.sizes[0] < WARMING:
        parser.error(f"Give sizes from {WARMING} up.")
    for start in options.only:
        if not any(job.name.startswith(start) for job in JOBS):
            parser.error(f"No name starts with {start!r}: {'; '.join(job.name for job in JOBS)}.")
    return options


def main():
    options = read_options()
    wanted = [job for job in JOBS if job.name.startswith(tuple(options.only))]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with stores(options.store) as new_place, Twins() as child:
        if any(job.scrubs for job in wanted):
            probe = subprocess.run([sys.executable, "-Pc", HAS_MODEL], capture_output=True)
            if probe.returncode:
                print("add-trace is left out. Set EVALLEDGER_SCRUB_MODEL.", file=sys.stderr)
                wanted = [job for job in wanted if not job.scrubs]
        jobs = with_needs(wanted)
        compileall.compile_dir(Path(__file__).parents[1] / "cli", quiet=1)
        play(jobs, WARMING, options, new_place, child)  # It fills the rest of the bytecode cache.
        commands = {size: play(jobs, size, options, new_place) for size in options.sizes}
        small = (size for size in options.sizes if size <= options.twins_up_to)
        twins = {size: play(jobs, size, options, new_place, child) for size in small}
        print(f"Store: {options.store}. Shape: {options.shape}.\n")
        print_table([job.name for job in wanted], commands, twins)
        costs = [cost for each in (*commands.values(), *twins.values()) for cost in each.values()]
        costs += import_public(options.data, new_place) if options.data else []
    sys.exit(None in costs)


if __name__ == "__main__":
    main()
