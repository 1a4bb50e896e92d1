"""The section on comparing two runs, in a ledger of a hundred."""

import hashlib
import sys

from peers.bench import LEDGER, SCRIPTS, copy, on_disk, remove
from peers.environments import ROOT
from peers.markdown import Section, costs_table, versus
from peers.processes import Side, check
from peers.storing import inspect_log

RUNS = 100
FORMAT = ("migrations/versions/*.py", "ledger/tables.py", "ledger/events.py", "ledger/blobs.py")


def ledgers(bench):
    """One of two real runs, and the same filled up. They are kept until the format changes."""
    files = sorted(file for pattern in FORMAT for file in ROOT.glob(pattern))
    version = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]
    kept = bench.kept / f"ledgers-{bench.trials}" / version
    if not kept.exists():
        print(f"Filling a ledger with {RUNS * bench.trials:,} trials", file=sys.stderr)
        remove(kept.parent)
        bench.untimed(bench.support(bench.trials, "support", "--name", "a"))
        bench.untimed(second := bench.support(bench.trials, "changed", "--name", "b", run=1))
        built = bench.folder("ledgers")
        for name in ("bare", "filled"):
            copy(second.folder / LEDGER, built / name)
        fill = bench.python("evalledger", SCRIPTS / "fill.py", "filled", RUNS - 2, bench.trials)
        check("The ledger", bench.untimed(Side(fill, built)), {"trials": RUNS * bench.trials})
        kept.parent.mkdir(parents=True)
        built.rename(kept)
    return kept / "bare", kept / "filled"


def compare(bench):
    trials, (bare, filled) = bench.trials, ledgers(bench)
    tasks = trials // bench.workload.EPOCHS
    delta = bench.pass_rate(trials, run=1) - bench.pass_rate(trials)
    expected = {"tasks": tasks, "a.graded": trials, "b.graded": trials, "delta": delta}

    def ours(ledger):
        command = bench.evalledger("compare", "a", "b", "--ledger", ledger)
        return Side(command, bench.folder("compare"), expected)

    full = f"evalledger, in a ledger of {RUNS * trials:,} trials"
    sides = {full: ours(filled), "evalledger, in a ledger of the two runs": ours(bare)}
    if log := inspect_log(bench):
        copy(log, second := bench.folder("Inspect") / "second")
        command = bench.python("Inspect", bench.shared / "bench_inspect.py", "diff", log, second)
        sides["Inspect"] = Side(command, second.parent, {"tasks": tasks, "mean_delta": 0})
    costs = bench.race(sides)
    job = f"Compare, in a ledger of {RUNS * trials:,} trials"
    goals = (
        [versus(job, costs[full].seconds, "Inspect", costs["Inspect"].seconds, "s", 3)]
        if log
        else []
    )
    method = (
        f"Two real runs of {trials:,} trials, with different answers. The other {RUNS - 2} runs "
        "are imported score tables, which have trial and verdict events but no transcripts. The "
        f"ledger takes {on_disk(filled)['bytes'] / 1e6:,.0f} MB. Inspect's side reads the "
        "summaries of two logs and takes their paired mean, with no interval. Its second log is a "
        "copy of the first."
    )
    return Section("Compare", goals, [method, costs_table(costs)])
