"""Time a replayed call as the recordings grow, and a replayed HTTP request beside vcrpy's own.

    python bench/replay_speed.py

Exits 1 if a call is over 1.5 times dearer at 100,000 recorded calls than at 100, or if HTTP replay
is under 20 times as fast as vcrpy.
"""

import json
import os
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from pathlib import Path

import requests
import vcr

import evalledger

REPEATS = 5
clock = count()


@evalledger.tool(effect="read", outside=["clock"])
def lookup(order):
    # Every other answer is fresh, so that no two recordings are the same.
    return {"order": order, "status": "shipped", "at": order % 2 and next(clock)}


@evalledger.agent(max_steps=10**6)
def looking(trial):
    began = time.perf_counter()
    for order in range(trial.input):
        lookup(order)
    return (time.perf_counter() - began) / trial.input


def post_all(url, calls):
    began = time.perf_counter()
    with requests.Session() as session:
        session.trust_env = False
        for order in range(calls):
            answer = session.post(url, json={"order": order, "query": "where is it?"}).json()
            assert answer["asked"]["order"] == order
    return (time.perf_counter() - began) / calls


def posting(trial):
    return post_all(*trial.input)


def replayed(agent, given, tasks=1, k=1):
    """Seconds a call: inside the trial, and of the whole run, which also loads and stores."""
    os.chdir(tempfile.mkdtemp(dir=HOME.name))
    lines = (json.dumps({"id": str(task), "input": given}) for task in range(tasks))
    Path("suite.jsonl").write_text("\n".join(lines))
    evalledger.run("suite.jsonl", agent, k=k, tools="record", allow_live_writes=True)
    timings = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        report = evalledger.run("suite.jsonl", agent, k=k, concurrency=1)
        whole = (time.perf_counter() - began) / report.tool_calls
        assert report.unreplayable == 0
        timings.append((evalledger.show("latest", "0").trials[-1].output, whole))
    return tuple(map(min, zip(*timings, strict=True)))


class Echo(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *args):
        pass

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps({"asked": asked, "text": "x" * 800}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def http(calls):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Echo)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/orders"
    ours = replayed(posting, [url, calls])
    for mode in ("all", "none"):
        with vcr.use_cassette("tape.yaml", record_mode=mode, match_on=["method", "uri", "body"]):
            theirs = post_all(url, calls)
    return ours, theirs


def main():
    print("Microseconds a replayed call: in the trial, and of the whole run")
    shapes = {
        "100 calls": (100, 1, 1),
        "100,000 in 1,000 tasks": (100, 1000, 1),
        "100,000 in 1,000 trials of one task": (100, 1, 1000),
        "100,000 in one trial": (100_000, 1, 1),
    }
    costs = {label: replayed(looking, *shape) for label, shape in shapes.items()}
    ours, theirs = http(1000)
    for label, (inside, whole) in (costs | {"1,000 HTTP requests": ours}).items():
        print(f"  {label:<38}{inside * 1e6:>8.0f}{whole * 1e6:>8.0f}")
    print(f"  {'the same, by vcrpy, matching bodies':<38}{theirs * 1e6:>8.0f}")
    growth = max(inside for inside, _ in costs.values()) / costs["100 calls"][0]
    print(f"Growth {growth:.2f}x. HTTP replay is {theirs / ours[1]:.0f}x as fast as vcrpy.")
    return growth > 1.5 or theirs / ours[1] < 20


if __name__ == "__main__":
    with (HOME := tempfile.TemporaryDirectory()):
        sys.exit(main())
