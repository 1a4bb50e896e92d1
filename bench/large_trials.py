"""Peak memory of `run`, `rescore` and `verify` on trials of 200 KB each.

Usage: python bench/large_trials.py local|team [TRIALS]
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from desk import stores

SOURCE = """
import hashlib

def agent(trial):
    return hashlib.shake_128(trial.task_id.encode()).hexdigest(50_000)  # It is stored twice.

def whole(t):
    return len(t.output) == 100_000
"""
COMMANDS = {
    "run": ["suite.jsonl", "--agent", "large.py:agent"],
    "rescore": ["latest", "--grader", "large.py:whole"],
    "verify": [],
}


def peaks(url, trials):
    """In MiB, of each command's largest process."""
    Path("large.py").write_text(SOURCE)
    lines = (json.dumps({"id": f"t{n}", "input": n}) for n in range(trials))
    Path("suite.jsonl").write_text("\n".join(lines))
    found = {}
    for name, arguments in COMMANDS.items():
        command = [sys.executable, "-P", "-m", "evalledger", name, *arguments, "--ledger", url]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        found[name] = usage.ru_maxrss >> 10
    return found


if __name__ == "__main__":
    with stores(sys.argv[1]) as new_store:
        print(peaks(new_store().url, int(sys.argv[2]) if sys.argv[2:] else 5000))
