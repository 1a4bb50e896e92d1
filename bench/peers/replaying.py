"""The sections on replay as the recordings grow: http and tools."""

import json
from dataclasses import replace
from functools import partial
from statistics import fmean

from peers.bench import LEDGER, copy
from peers.markdown import Section, goal, number, table, versus
from peers.processes import Side
from peers.servers import serving

FLAT = 1.5  # How many times dearer a call may be among many recordings than among few.
ROUTE = '[tools."POST /lookup/*"]\neffect = "read"\n'


def replay(bench, name, agent, given, tasks=1, k=1):
    """Record now, and give the side that replays. The agent returns the seconds of its calls."""
    folder = bench.project(name, "replayed.py", [{"input": given}] * tasks, ROUTE)
    run = partial(bench.run, folder, agent, "finished", "-k", k, work=(tasks * k, 1), forks=False)
    bench.untimed(run("--tools", "record"))
    copy(folder / LEDGER, folder / ".recorded")
    side = run(
        *("--concurrency", 1),  # Or a trial's clock would run while others had the core.
        before=partial(copy, folder / ".recorded", folder / LEDGER),
        after=lambda: {"call_s": fmean(bench.outputs(folder)) / given["calls"]},
    )
    return replace(side, expected=side.expected | {"tool_calls": given["calls"] * tasks * k})


def cassette(bench, calls):
    script = partial(bench.python, "vcrpy", bench.shared / "bench_vcr.py")
    replaying = script("replay", calls, "json", "body")
    kept = bench.kept / f"vcrpy-{bench.environments.versions['vcrpy']}"
    if not (kept / "out" / f"vcr{calls}" / "c.json").exists():
        kept.mkdir(parents=True, exist_ok=True)
        bench.untimed(Side(script("record", calls), kept))
    return Side(replaying, kept, {"played": 100}, once=calls > 1000)


def flat(job, costs):
    first, *rest = (cost.figures["call_s"] for cost in costs)
    growth = max(rest) / first
    return goal(job, f"{growth:.2f}x", f"at most {FLAT}x", growth <= FLAT)


def http(bench):
    sizes = [100 * n for n in (1, max(bench.trials // 1000, 2), max(bench.trials // 200, 3))]
    with serving(lambda body: bench.workload.tool_result(**json.loads(body))) as address:
        ours = {
            calls: replay(bench, f"http-{calls}", "posting", {"calls": calls, "address": address})
            for calls in sizes
        }
    sides = {}
    for calls in sizes:
        sides[f"evalledger, {calls}"] = ours[calls]
        if not (bench.quick and calls > 1000):
            sides[f"vcrpy, {calls}"] = cassette(bench, calls)
    costs, rows, goals = bench.race(sides), [], []
    for calls in sizes:
        mine, theirs = costs[f"evalledger, {calls}"], costs.get(f"vcrpy, {calls}")
        ms = [mine.figures["call_s"] * 1000, mine.seconds / calls * 1000]
        if theirs:
            call_s = theirs.figures["replay100_s"] / 100
            ms += [call_s * 1000, (call_s + (theirs.seconds - 100 * call_s) / calls) * 1000]
        rows.append([f"{calls:,}", *map(number, ms), *[""] * (4 - len(ms))])
        if theirs and calls == sizes[1]:
            job = f"Replayed HTTP call, {calls:,} recorded"
            goals.append(versus(job, ms[1], "vcrpy", ms[3], "ms", 20))
    job = f"Growth of a replayed HTTP call, {sizes[0]} to {sizes[-1]:,} recorded"
    goals.append(flat(job, [costs[f"evalledger, {calls}"] for calls in sizes]))
    method = (
        "Milliseconds a call, made with requests: a small POST with a JSON reply of 1 KB. *Whole* "
        "adds the rest of the process, spread over all the calls: starting, loading and, for "
        "evalledger, storing the trial. The first table's ratio is of those. evalledger replays "
        "every call. vcrpy matches on bodies and has a JSON cassette. It replays 100 calls that "
        "are spread evenly over the cassette, whose mean stands for all, and runs once above 1,000."
    )
    header = ["Recorded", "evalledger", "evalledger, whole", "vcrpy", "vcrpy, whole"]
    return Section("HTTP replay", goals, [method, table(header, rows)])


def tools(bench):
    calls, many = bench.trials * 10, bench.trials // 10
    shapes = {
        "100 calls": (100, 1, 1),
        f"{calls:,} calls, in {many:,} tasks": (100, many, 1),
        f"{calls:,} calls, in {many:,} trials of one task": (100, 1, many),
        f"{calls:,} calls, in one trial": (calls, 1, 1),
    }
    costs = bench.race(
        {
            label: replay(bench, f"tools-{tasks}-{k}-{each}", "looking", {"calls": each}, tasks, k)
            for label, (each, tasks, k) in shapes.items()
        }
    )
    rows = [
        [
            label,
            *(number(s * 1e6) for s in (c.figures["call_s"], c.seconds / c.figures["tool_calls"])),
        ]
        for label, c in costs.items()
    ]
    method = (
        "Microseconds a replayed call of a Python tool, one trial at a time. The whole process "
        "also starts, loads the recordings and stores the trials, which 100 calls cannot spread."
    )
    job = f"Growth of a replayed tool call, 100 to {calls:,} recorded"
    parts = [method, table(["Recorded", "In the trial", "Of the whole process"], rows)]
    return Section("Tool replay", [flat(job, costs.values())], parts)
