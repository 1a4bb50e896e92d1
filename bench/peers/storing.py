"""The sections on the workload: run, rescore and help."""

from functools import partial

from peers.bench import copy, on_disk, remove
from peers.markdown import Section, costs_table, goal, number, table, versus
from peers.processes import Side

RESCORE_MB = 200


def inspect_run(bench):
    """It takes minutes, so its log is kept for the sections that read one."""
    logs, trials = bench.folder("Inspect") / "logs", bench.trials

    def keep():
        copy(logs, kept_log(bench))
        return on_disk(logs)

    script, work = bench.shared / "bench_inspect.py", (trials, bench.pass_rate(trials))
    side = {"before": partial(remove, logs), "after": keep, "once": True}
    return bench.peer("Inspect", script, "run", logs, trials, "append", work=work, **side)


def kept_log(bench):
    bench.program("Inspect")
    return bench.kept / f"inspect-{bench.environments.versions['Inspect']}-{bench.trials}"


def inspect_log(bench):
    """The folder of Inspect's log of the workload, or None if there is no time to make one."""
    if not kept_log(bench).exists():
        if bench.quick:
            return None
        bench.untimed(inspect_run(bench))
    return kept_log(bench)


def run(bench):
    trials, few = bench.trials, bench.trials // 10

    def pydantic(count):
        script = bench.shared / "bench_pydantic_evals.py"
        return bench.peer("pydantic-evals", script, count, work=(count, bench.pass_rate(count)))

    agents = "evalledger, sync agent", "evalledger, async agent"
    sides = {
        agents[0]: bench.support(trials),
        "pydantic-evals": pydantic(trials),
        agents[1]: bench.support(trials, "support_async"),
        **({} if bench.quick else {"Inspect": inspect_run(bench)}),
        "evalledger, recording": bench.support(trials, tools="record"),
        "evalledger, on replay": bench.support(trials, tools="replay"),
        f"evalledger, {few:,} trials": bench.support(few),
        f"pydantic-evals, {few:,} trials": pydantic(few),
    }
    costs = bench.race(sides)
    job, ours = f"Run, store and grade {trials:,} trials", max(costs[a].seconds for a in agents)
    goals = [
        versus(job, ours, peer, costs[peer].seconds, "s", times)
        for peer, times in (("pydantic-evals", 2), ("Inspect", 20))
        if peer in costs
    ]
    w = bench.workload
    method = (
        f"{trials // w.EPOCHS:,} tasks with {w.EPOCHS} trials each. A trial has a "
        f"{len(w.SYSTEM) // 1024} KB prompt and {w.CALLS} tool calls, with no latency. Each run "
        "has a new ledger, but for the replay, which follows the recording. The first table takes "
        "the slower of the two agents. pydantic-evals stores nothing. Inspect runs once, with its "
        "display and live log off, and a solver that only appends messages."
    )
    return Section("Run, store and grade", goals, [method, costs_table(costs)])


def rescore(bench):
    trials, first = bench.trials, bench.support(bench.trials)
    size = bench.untimed(first)["bytes"] / trials / 1000
    work = trials, bench.rescored_rate(trials)
    sides = {"evalledger": bench.rescore(first.folder, "evals.py:all_refundable", work)}
    if kept := inspect_log(bench):
        copy(kept, logs := bench.folder("Inspect") / "logs")
        if not bench.quick:
            script = bench.shared / "bench_inspect.py"
            sides["Inspect"] = bench.peer("Inspect", script, "rescore", logs, work=work, once=True)
    costs = bench.race(sides)
    ours, goals, beside = costs["evalledger"], [], ()
    peak = max(ours.largest_mb, ours.together_mb)
    if theirs := costs.get("Inspect"):
        job = f"Rescore {trials:,} trials"
        goals.append(versus(job, ours.seconds, "Inspect", theirs.seconds, "s", 60))
        beside = f"Inspect {theirs.largest_mb:,.0f} MB", f"{theirs.largest_mb / peak:.1f}x"
    job, target = "Peak memory of a rescore, with workers", f"under {RESCORE_MB} MB"
    goals.append(goal(job, f"{peak:,.0f} MB", target, peak < RESCORE_MB, *beside))
    if kept:
        other = on_disk(kept)["bytes"] / trials / 1000
        goals.append(versus("Bytes on disk a trial", size, "Inspect", other, "KB", 2))
    method = (
        "A new grader reads every tool result, and its verdicts are stored. Inspect runs once. "
        "Bytes on disk are those of the first run, with its verdicts."
    )
    return Section("Rescore", goals, [method, costs_table(costs)])


def start(bench):
    programs = {"evalledger": "evalledger", "Inspect": "inspect"}
    costs = bench.race(
        {
            tool: Side([bench.program(tool, name), "--help"], bench.folder(tool))
            for tool, name in programs.items()
        }
    )
    ours, theirs = (cost.seconds * 1000 for cost in costs.values())
    goals = [versus("`--help`", ours, "Inspect", theirs, "ms", 5)]
    # No memory: Linux gives a child at least the peak of its parent, which is more than this needs.
    rows = [[tool, number(c.seconds), number(c.cpu_seconds)] for tool, c in costs.items()]
    return Section("`--help`", goals, [table(["Tool", "Seconds", "CPU seconds"], rows)])
