"""Time evalledger beside its peers, as whole processes with default settings, and print Markdown.

    python bench/speed.py WORKLOAD [--data DIR] [--only SECTION...] [--quick]

WORKLOAD is a folder with workload.py and the peers' scripts: bench_inspect.py, bench_vcr.py and
bench_pydantic_evals.py. It needs Linux, and uv on the PATH or in $UV. Exits 1 if a side fails or
does other work than the workload asks for. A goal that is missed shows in the table.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from peers import comparing, latency, others, real, replaying, storing
from peers.bench import Bench
from peers.environments import ROOT
from peers.markdown import page
from peers.processes import Failed

SECTIONS = {
    "run": storing.run,
    "rescore": storing.rescore,
    "compare": comparing.compare,
    "help": storing.start,
    "http": replaying.http,
    "tools": replaying.tools,
    "latency": latency.latency,
    "real": real.real,
    "others": others.others,
}


def folder(text):
    return Path(text).resolve()


def options():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("workload", type=folder)
    add("--data", type=folder, help="holds tau-bench-airline and tau-bench-retail-versions")
    add("--trials", type=int, default=10_000, help="every size scales with it (default: 10000)")
    add("--repeats", type=int, default=3, help="the best is taken (default: 3)")
    add("--only", nargs="+", choices=SECTIONS, metavar="SECTION", help=", ".join(SECTIONS))
    add("--quick", action="store_true", help="leave out the slow peers and the model server")
    add("--keep", type=folder, default=ROOT / ".bench", help="for environments and cached inputs")
    args = parser.parse_args()
    if not (args.workload / "workload.py").is_file():
        parser.error(f"{args.workload} has no workload.py")
    if args.trials < 100 or args.trials % 50 or args.repeats < 1:
        parser.error("--trials takes a multiple of 50, from 100 up, and --repeats at least 1")
    if "real" in (args.only or ()) and not args.data:
        parser.error("the section real needs --data")
    return args


def main():
    args = options()
    names = [name for name in SECTIONS if name in (args.only or SECTIONS)]
    args.keep.mkdir(parents=True, exist_ok=True)
    sections, failures = [], []
    # Not the system's temporary folder: that may be in memory, where a sync is free.
    with tempfile.TemporaryDirectory(dir=args.keep, prefix="scratch-") as scratch:
        bench = Bench(args, Path(scratch))
        for name in names:
            if name == "real" and not args.data:
                continue
            try:
                sections.append(SECTIONS[name](bench))
            except Failed as failure:
                failures.append(name)
                print(failure, file=sys.stderr)
    print(page(bench, sections))
    return f"These sections failed, and are left out: {', '.join(failures)}" if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Failed as failure:
        sys.exit(str(failure))
