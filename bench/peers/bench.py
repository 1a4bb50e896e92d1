"""What the sections share: the workload, the environments, and evalledger's side of a job."""

import json
import os
import runpy
import shutil
from functools import partial
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

from peers.environments import OFFLINE, Environments
from peers.processes import Side, measure, race

SCRIPTS = Path(__file__).with_name("scripts")
LEDGER = ".evalledger"


def remove(folder):
    if folder.exists():
        shutil.rmtree(folder)


def copy(source, target):
    remove(target)
    shutil.copytree(source, target)
    os.sync()  # Or the next commit would pay for writing the copy.


def on_disk(folder):
    return {"bytes": sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())}


class Bench:
    def __init__(self, args, scratch):
        self.trials, self.repeats, self.quick = args.trials, args.repeats, args.quick
        self.shared, self.data, self.scratch = args.workload, args.data, scratch
        self.workload = SimpleNamespace(**runpy.run_path(str(self.shared / "workload.py")))
        self.environments = Environments(args.keep)
        self.program = self.environments.program
        self.kept = self.environments.folder / "inputs"  # The workload's text is this Python's.
        # Through a link, the workload's bytecode is cached here and its own folder is left alone.
        (self.folder("path") / "workload.py").symlink_to(self.shared / "workload.py")
        self.variables = OFFLINE | {  # Of the caller's, no other reaches a side.
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder("home")),
            "LANG": "C.UTF-8",
            "PYTHONPATH": str(self.folder("path")),
            "GIT_CEILING_DIRECTORIES": str(scratch),
        }

    def folder(self, name):
        (self.scratch / name).mkdir(exist_ok=True)
        return self.scratch / name

    def race(self, sides):
        return race(sides, self.repeats, self.variables)

    def untimed(self, side):
        return measure(" ".join(map(str, side.command)), side, self.variables).figures

    def pass_rate(self, trials, run=0):
        w = self.workload
        return fmean(w.score(w.answer(*key, run)) for key in w.keys(trials))

    def rescored_rate(self, trials):
        w = self.workload
        return fmean(
            w.rescore([message["result"] for message in w.trial(*key) if "result" in message])
            for key in w.keys(trials)
        )

    def python(self, tool, script, *arguments):
        return [self.program(tool), "-P", script, *arguments]

    def project(self, name, script, tasks, settings=""):
        """A user's folder, with `script` as its evals.py."""
        folder = self.folder(name)
        shutil.copy(SCRIPTS / script, folder / "evals.py")
        (folder / "evalledger.toml").write_text(settings)
        with (folder / "suite.jsonl").open("w") as suite:
            suite.writelines(json.dumps({"id": n, **task}) + "\n" for n, task in enumerate(tasks))
        return folder

    def questions(self, tasks):
        return ({"input": self.workload.question(n)} for n in range(tasks))

    def evalledger(self, *arguments):
        return [self.program("evalledger", "evalledger"), *arguments, "--json"]

    def run(self, folder, agent, grader, *options, work, fresh=True, **side):
        """`work` is the count of trials and their pass rate."""
        code = ["--agent", f"evals.py:{agent}", "--grader", f"evals.py:{grader}"]
        defaults = {"forks": True, "after": partial(on_disk, folder / LEDGER)}
        if fresh:
            defaults["before"] = partial(remove, folder / LEDGER)
        expected = {"trials": work[0], "graded": work[0], "pass_rate": work[1], "agent_failures": 0}
        command = self.evalledger("run", "suite.jsonl", *code, *options)
        return Side(command, folder, expected, **defaults | side)

    def support(self, trials, agent="support", *options, tools="live", run=0):
        """evalledger's run of the workload."""
        k = self.workload.EPOCHS
        folder = self.project(f"support-{trials}", "support.py", self.questions(trials // k))
        options, work = ("-k", k, "--tools", tools, *options), (trials, self.pass_rate(trials, run))
        fresh = tools != "replay" and not run
        return self.run(folder, agent, "refunded", *options, work=work, fresh=fresh)

    def rescore(self, folder, grader, work):
        """Each repeat has its own copy of the ledger, or it would find the verdicts stored."""
        ledger = folder / ".rescored"
        options = "--grader", grader, "--ledger", ledger
        return Side(
            self.evalledger("rescore", "latest", *options),
            folder,
            {"graded": work[0], "runs.0.pass_rate": work[1]},
            before=partial(copy, folder / LEDGER, ledger),
            forks=True,
        )

    def outputs(self, folder):
        """What the agent returned in each trial of the latest run."""
        (exported := folder / "trials.jsonl").unlink(missing_ok=True)
        self.untimed(Side(self.evalledger("export", "latest", "--to", exported), folder))
        with exported.open() as rows:
            return [json.loads(row)["output"] for row in rows]

    def peer(self, tool, script, *arguments, work, **side):
        expected = {"done": work[0], "accuracy": work[1]}
        return Side(self.python(tool, script, *arguments), self.folder(tool), expected, **side)
