"""The section on MLflow and promptfoo, on a tenth of the workload."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

from peers.bench import SCRIPTS, on_disk, remove
from peers.markdown import Section, costs_table
from peers.processes import Side

MLFLOW_TUNED = {
    # At the default sizes it drops traces.
    "MLFLOW_ASYNC_TRACE_LOGGING_MAX_SPAN_BATCH_SIZE": "100000",
    "MLFLOW_ASYNC_TRACE_LOGGING_MAX_QUEUE_SIZE": "100000",
    # The scorer calls no model, so threads and rate limits only slow it.
    "MLFLOW_GENAI_EVAL_MAX_WORKERS": "1",
    "MLFLOW_GENAI_EVAL_MAX_SCORER_WORKERS": "1",
    "MLFLOW_GENAI_EVAL_PREDICT_RATE_LIMIT": "0",
    "MLFLOW_GENAI_EVAL_SCORER_RATE_LIMIT": "0",
}


def mlflow(bench, first, second):
    """Each side runs once, so the rescore needs no copy of the store."""
    side = partial(bench.peer, "MLflow", SCRIPTS / "mlflow_side.py", once=True)
    bench.variables |= MLFLOW_TUNED
    size = partial(on_disk, bench.folder("MLflow"))
    return side("run", first[0], work=first, after=size), side("rescore", work=second)


def promptfoo(bench, first, second):
    folder, w, trials = bench.folder("promptfoo"), bench.workload, first[0]
    store, again = folder / "store", folder / "again"
    shutil.copytree(SCRIPTS / "promptfoo", folder, dirs_exist_ok=True)
    with (folder / "trials.jsonl").open("w") as file:
        file.writelines(json.dumps(w.trial(*key)) + "\n" for key in w.keys(trials))
    tests = [{"vars": {"n": n, "question": w.question(n // w.EPOCHS)}} for n in range(trials)]
    (folder / "tests.json").write_text(json.dumps(tests))

    def rows(store, columns):
        with closing(sqlite3.connect(store / "promptfoo.db")) as database:
            yield from database.execute(f"SELECT {columns} FROM eval_results")

    def results(store):
        ((done, accuracy),) = rows(store, "count(*), avg(success)")
        return {"done": done, "accuracy": accuracy}

    def take_outputs():
        remove(again)
        with (folder / "outputs.json").open("w") as file:
            for n, (output,) in enumerate(rows(store, "json_extract(response, '$.output')")):
                file.write(("," if n else "[") + json.dumps(output))
            file.write("]")

    def side(store, work, *options, **rest):
        settings = f"PROMPTFOO_CONFIG_DIR={store}", "PROMPTFOO_FAILED_TEST_EXIT_CODE=0"
        node = ["env", *settings, "node", "--import", "./offline.mjs"]
        quiet = ["--no-cache", "--no-table", "--no-progress-bar"]
        command = [*node, bench.program("promptfoo", "promptfoo"), "eval", *quiet, *options]
        return Side(command, folder, {"done": work[0], "accuracy": work[1]}, once=True, **rest)

    stored = {"before": partial(remove, store), "after": lambda: on_disk(store) | results(store)}
    regrade = "--assertions", "regrade.yaml", "--model-outputs", "outputs.json"
    return (
        side(store, first, "-c", "run.yaml", **stored),
        side(again, second, *regrade, before=take_outputs, after=partial(results, again)),
    )


def others(bench):
    trials = bench.trials // 10
    first, second = (trials, bench.pass_rate(trials)), (trials, bench.rescored_rate(trials))
    ours = bench.support(trials)
    pairs = {"evalledger": (ours, bench.rescore(ours.folder, "evals.py:all_refundable", second))}
    if not bench.quick:
        pairs["MLflow"] = mlflow(bench, first, second)
        pairs["promptfoo"] = promptfoo(bench, first, second)
    jobs = enumerate(("Run", "Rescore"))
    costs = bench.race({f"{job}: {tool}": pairs[tool][n] for n, job in jobs for tool in pairs})
    method = (
        f"{trials:,} trials of the workload. Each peer runs once. MLflow logs a trace a trial, in "
        "large batches, to its default SQLite store, and stores no grade until a code scorer "
        "rescores the traces, on one thread and with no rate limit. promptfoo's provider returns "
        "transcripts that were made beforehand. It re-grades them with `--model-outputs`, and "
        "their export from its store is not timed."
    )
    return Section("MLflow and promptfoo", [], [method, costs_table(costs, trials)])
