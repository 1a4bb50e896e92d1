"""Time evalledger beside pydantic-evals and Inspect: whole processes, default settings.

    python bench/speed.py WORKLOAD PEERS [--trials 10000] [--repeats 3] [--no-inspect]

WORKLOAD is a folder with workload.py and the peers' scripts, bench_pydantic_evals.py and
bench_inspect.py. PEERS is a Python of the same version that has both peers installed.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EVALS = """
import workload as w
from evalledger import agent, tool

@tool(effect="read")
def lookup(order_id: str, query: str) -> dict:
    return w.tool_result(order_id, query)

@agent(prompt=w.SYSTEM, tools=[lookup])
def support(trial):
    task, epoch = int(trial.task_id), trial.index + 1
    for step in range(w.CALLS):
        lookup(**w.tool_args(task, epoch, step))
    return w.answer(task, epoch)

@agent(prompt=w.SYSTEM, tools=[lookup])
async def support_async(trial):
    return support(trial)

def refunded(t):
    return w.score(t.output)

def all_refundable(t):
    return w.rescore([call.result for call in t.tool_calls])
"""


class Timer:
    def __init__(self, folder, workload):
        self.folder = folder
        self.environment = {**os.environ, "PYTHONPATH": str(workload)}
        self.best = {}

    def run(self, label, *command):
        began = time.perf_counter()
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{label} failed")
        result = time.perf_counter() - began, usage.ru_maxrss / 1024
        self.best[label] = min(result, self.best.get(label, result))


def time_evalledger(timer):
    command = Path(sys.executable).with_name("evalledger")

    def run(label, agent, tools):
        options = [
            "--agent",
            f"evals.py:{agent}",
            "--grader",
            "evals.py:refunded",
            "--tools",
            tools,
        ]
        timer.run(label, command, "run", "suite.jsonl", "-k", 5, *options)

    ledger = timer.folder / ".evalledger"
    for label, agent in (("run, sync agent", "support"), ("run, async agent", "support_async")):
        shutil.rmtree(ledger, ignore_errors=True)
        run(label, agent, "live")
    size = sum(file.stat().st_size for file in ledger.iterdir())
    timer.run("rescore", command, "rescore", "latest", "--grader", "evals.py:all_refundable")
    timer.run("report", command, "report", "latest")
    timer.run("verify", command, "verify")
    run("run, recording", "support_async", "record")
    run("run, on replay", "support_async", "replay")
    return size


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=lambda text: Path(text).resolve())
    parser.add_argument("peers", type=os.path.abspath)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-inspect", action="store_true", help="It takes minutes.")
    args = parser.parse_args()
    sys.path.insert(0, str(args.workload))
    import workload

    with tempfile.TemporaryDirectory() as scratch:
        timer = Timer(Path(scratch), args.workload)
        tasks = ({"id": n, "input": workload.question(n)} for n in range(args.trials // 5))
        (timer.folder / "suite.jsonl").write_text("\n".join(map(json.dumps, tasks)))
        (timer.folder / "evals.py").write_text(EVALS)
        for _ in range(args.repeats):
            size = time_evalledger(timer)
            timer.run(
                "pydantic-evals: run",
                args.peers,
                args.workload / "bench_pydantic_evals.py",
                args.trials,
            )
        if not args.no_inspect:
            inspect = [args.peers, args.workload / "bench_inspect.py"]
            timer.run("Inspect: run", *inspect, "run", "logs", args.trials, "append")
            timer.run("Inspect: rescore", *inspect, "rescore", "logs")

    print(f"{args.trials:,} trials; evalledger stores {size / args.trials / 1000:.1f} KB a trial")
    for label, (seconds, megabytes) in timer.best.items():
        print(f"{label:<22}{seconds:8.2f} s{megabytes:8.0f} MB")


if __name__ == "__main__":
    main()
