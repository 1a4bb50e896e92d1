"""LEDGER RUNS TRIALS. Import that many score tables, and count the ledger's graded trials."""

import sys
import tempfile
from pathlib import Path
from random import Random

import workload as w

import evalledger

ledger, runs, trials = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
with tempfile.TemporaryDirectory() as folder:
    for run in range(runs):
        luck, path = Random(run), Path(folder, f"filler-{run}.csv")
        rows = (f"{task},{epoch},{luck.random() < 0.7}\n" for task, epoch in w.keys(trials))
        path.write_text("task_id,trial,score\n" + "".join(rows))
        evalledger.import_run(path, ledger=ledger)
names = ["a", "b", *(f"filler-{run}" for run in range(runs))]
w.emit(trials=sum(evalledger.report(name, ledger=ledger).graded for name in names))
