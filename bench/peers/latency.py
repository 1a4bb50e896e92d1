"""The section on keeping many trials in flight while they wait for a model."""

from functools import partial
from statistics import fmean

from peers.markdown import Section, goal, number, table
from peers.processes import Side
from peers.servers import chat_reply, serving

IN_FLIGHT, LATENCY_S, GOAL = 256, 0.2, 0.9
SLEEPING = {"Sync agent that sleeps": "sleeping", "Async agent that sleeps": "sleeping_async"}
CALLING = {
    "Sync agent, openai SDK": "calling",
    "Async agent, openai SDK": "calling_async",
    "`tool_agent`, through litellm": "ready",
}
ALONE = "The async openai SDK, without evalledger"


def sides_for(bench, address, script, agents, waves):
    w, trials = bench.workload, waves * IN_FLIGHT
    settings = f'[network]\nmodel_hosts = ["{address}"]\n'
    folder = bench.project(script.removesuffix(".py"), script, bench.questions(trials), settings)
    work = trials, fmean(w.score(w.answer(task, 1)) for task in range(trials))

    def span():
        _, began, ended = zip(*bench.outputs(folder), strict=True)
        return {"span_s": max(ended) - min(began)}

    options = "--tools", "live", "--concurrency", IN_FLIGHT
    side = {"work": work, "after": span, "once": True, "forks": False}
    return {
        label: bench.run(folder, agent, "refunded", *options, **side)
        for label, agent in agents.items()
    }


def latency(bench):
    turns = bench.workload.CALLS + 1
    with serving(partial(chat_reply, bench.workload), LATENCY_S) as address:
        bench.variables |= {"MODEL_URL": f"http://{address}/v1", "LATENCY_S": str(LATENCY_S)}
        sides = sides_for(bench, address, "sleeping.py", SLEEPING, max(bench.trials // 1000, 1))
        if not bench.quick:
            sides |= sides_for(bench, address, "calling.py", CALLING, max(bench.trials // 5000, 1))
            like = sides[next(iter(CALLING))]
            expected = {name: like.expected[name] for name in ("trials", "pass_rate")}
            command = bench.python("evalledger", "evals.py", expected["trials"], IN_FLIGHT)
            sides[ALONE] = Side(command, like.folder, expected, once=True)
        costs = bench.race(sides)
    rows, shares = [], {}
    for label, cost in costs.items():
        trials = cost.figures["trials"]
        ideal_s = trials / IN_FLIGHT * turns * LATENCY_S
        shares[label] = ideal_s / cost.figures["span_s"], ideal_s / cost.seconds
        spent = number(cost.seconds), number(cost.cpu_seconds), f"{cost.largest_mb:,.0f}"
        rows.append([label, f"{trials:,}", *(f"{share:.1%}" for share in shares[label]), *spent])
    goals = []
    for model, agents in (("a sleep", SLEEPING), ("a server", CALLING)):
        if measured := [shares[label] for label in agents if label in shares]:
            span, whole = map(min, zip(*measured, strict=True))
            job = f"Share of the ideal rate, {IN_FLIGHT} in flight, with {model} for a model"
            ours = f"{span:.1%} ({whole:.1%} of the whole process)"
            goals.append(goal(job, ours, f"{GOAL:.0%}", span >= GOAL))
    method = (
        f"A trial has {turns} model turns of {LATENCY_S * 1000:.0f} ms, with `--concurrency "
        f"{IN_FLIGHT}`, so the ideal rate is {IN_FLIGHT / LATENCY_S:,.0f} turns a "
        "second. The model is a sleep, or a scripted OpenAI-style server on loopback, which shares "
        "the cores. *In flight* runs from the first trial's start to the last one's end. The first "
        "table judges that share, for the slowest agent of each kind. Each side runs once."
    )
    header = ["Agent", "Trials", "In flight", "Whole process", "Seconds", "CPU seconds", "Peak MB"]
    return Section("Model latency", goals, [method, table(header, rows)])
