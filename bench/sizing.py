"""What a trial costs to keep, and so what 100 million cost. Prints a table of docs/speed.md.

Usage: python bench/sizing.py [TRIALS]

A trial has ten tool calls, about 15 KB of text that compresses as prose does, and one verdict.
Sizes are a ledger's growth over a run and a rescore. CPU is evalledger's own, in one process.
"""

import json
import sys
import time
from collections import Counter
from pathlib import Path

from desk import stores

import evalledger
from evalledger.ledger.buckets import Bucket

K, SCALE = 10, 100_000_000
SOURCE = """
import random
from evalledger import Verdict, tool

letters = random.Random(0)
WORDS = ["".join(letters.choices("etaoinshrdlu", k=2 + n % 7)) for n in range(2000)]
ODDS = [1 / (n + 1) for n in range(2000)]
TEXT = " ".join(letters.choices(WORDS, ODDS, k=1_000_000))

@tool(effect="local", outside=["TEXT"])
def find(place):
    return TEXT[place : place + 1300]

def agent(trial):
    return len([find((trial.seed + n * 500_009) % 5_000_000) for n in range(10)])

def fair(t):
    return Verdict(t.output == 10, t.tool_calls[0].result[:80])
"""


def database_bytes(store):
    if hasattr(store, "file"):
        return sum(path.stat().st_size for path in store.file.parent.iterdir())
    size = "pg_total_relation_size(tablename::text)"
    return int(
        store.execute(f"select sum({size}) from pg_tables where schemaname = current_schema()")[0][
            0
        ]
    )


def bucket_bytes(store):
    return store.execute("select coalesce(sum(size), 0) from packs")[0][0]


def measure(store, trials):
    costs, requests, call = {}, Counter(), Bucket._call
    where = {"ledger": store.url, "executor": "inline"}

    def write(tasks, name):
        lines = (json.dumps({"id": f"{name}{n}", "input": n}) for n in range(tasks))
        Path("suite.jsonl").write_text("\n".join(lines))
        evalledger.run("suite.jsonl", "desk.py:agent", k=K, name=name, **where)

    Path("desk.py").write_text(SOURCE)
    write(1, "warm")
    before = database_bytes(store), bucket_bytes(store)
    for step, work in {
        "write": lambda: write(trials // K, "measured"),
        "rescore": lambda: evalledger.rescore("measured", "desk.py:fair", **where),
        "verify": lambda: evalledger.verify(ledger=store.url),
    }.items():
        Bucket._call = lambda *given, step=step: requests.update([step]) or call(*given)
        began = time.process_time()
        work()
        costs[step] = (time.process_time() - began) / trials
    Bucket._call = call
    costs["database"] = (database_bytes(store) - before[0]) / trials
    costs["bucket"] = float(bucket_bytes(store) - before[1]) / trials
    return costs, {step: count / trials for step, count in requests.items()}


def rows(trials):
    with stores("local") as new_store:
        local, _ = measure(new_store(), trials)
    with stores("team") as new_store:
        team, requests = measure(new_store(), trials)
    sizes = {
        "SQLite": local["database"],
        "PostgreSQL": team["database"],
        "The bucket": team["bucket"],
    }
    for place, size in sizes.items():
        yield place, f"{size:,.0f} bytes", f"{size * SCALE / 1e9:,.0f} GB"
    for step, each in requests.items():
        yield f"Requests to {step}", f"{each:.4f}", f"{round(each * SCALE, -4):,.0f}"
    for step in requests:
        both = local[step], team[step]
        each = " / ".join(f"{cpu * 1000:.2f}" for cpu in both)
        total = " / ".join(f"{cpu * SCALE / 3600:.0f}" for cpu in both)
        yield f"CPU to {step}, local / team", f"{each} ms", f"{total} hours"


if __name__ == "__main__":
    print("| | A trial | 100 million |\n|---|---|---|")
    for row in rows(int(sys.argv[1]) if sys.argv[1:] else 10_000):
        print(f"| {' | '.join(row)} |")
