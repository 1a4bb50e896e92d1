"""Each command that bench/wide.py times, beside its Python twin, in the order that they run.

{new} is an empty place for a ledger, and {input} a folder of files in the job's format. `prefer`
and `pin` are left out, as they time a model, and so are the pages of bench/viewer_speed.py.
"""

from typing import NamedTuple

from wide_inputs import FORMATS


class Job(NamedTuple):
    name: str
    command: str
    twin: str  # An expression over the names that evalledger exports.
    needs: tuple[str, ...] = ()  # Earlier jobs.
    format: str | None = None
    scrubs: bool = False  # It needs the scrubber's model.


A, AB = ("run, recording",), ("run, recording", "run, on replay")
MISSES, UPKEPT = ("run, with misses",), "--suite upkept.jsonl"
FIRST_TRACE = f"{1:032x}"


def _import(name):
    command = "import {input} --ledger {new}"
    return Job(f"import {name}", command, "import_run('{input}', ledger='{new}')", format=name)


def _export(kind):
    command, twin = f"export a -o {kind} --format {kind}", f"export('a', '{kind}', format='{kind}')"
    return Job(f"export {kind}", command, twin, A)


def _sharing(kind, place, *runs):
    push = Job(f"push, {kind}", " ".join(["push", place, *runs]), f"push('{place}', {runs})", A)
    command, twin = f"pull {place} --ledger {{new}}", f"pull('{place}', ledger='{{new}}')"
    return push, Job(f"pull, {kind}", command, twin, (push.name,))


JOBS = (
    Job("init", "init starter", "init('starter')"),
    Job("demo", "demo", "demo()"),
    *map(_import, FORMATS),
    Job(
        "run, recording",
        "run --agent evals.py:old --tools record --name a",
        "run(agent='evals.py:old', tools='record', name='a')",
    ),
    Job("run, on replay", "run --name b", "run(name='b')", A),
    Job(
        "run, with misses",
        "run --agent evals.py:straying --name c",
        "run(agent='evals.py:straying', name='c')",
        A,
    ),
    Job(
        "run, 10 tasks",
        "run small.jsonl --tools live --name small",
        "run('small.jsonl', tools='live', name='small')",
        AB,
    ),
    Job(
        "report, 10 tasks in a growing ledger",
        "report small",
        "report('small')",
        ("run, 10 tasks",),
    ),
    Job("report", "report a", "report('a')", A),
    Job("compare", "compare a b", "compare('a', 'b')", AB),
    Job("flips", "flips a b", "flips('a', 'b')", AB),
    Job("explain", "explain a b", "explain('a', 'b')", AB),
    Job("gate", "gate a b", "gate('a', 'b')", AB),
    Job("baseline set", "baseline set a", "baseline_set('a')", A),
    Job("baseline show", "baseline show", "baseline_show()", ("baseline set",)),
    Job("ci", "ci --anyway", "ci(anyway=True)", (*AB, "baseline set")),
    Job("baseline promote", "baseline promote", "baseline_promote()", ("ci",)),
    Job("history", "history --all", "history(all=True)", AB),
    Job("history of a task", "history --all --task t1", "history(all=True, task='t1')", AB),
    Job("runs", "runs", "runs()", AB),
    Job("show", "show a", "show('a')", A),
    Job("show a task", "show a t1", "show('a', 't1')", A),
    Job("log", "log a", "sum(1 for _ in log('a'))", A),
    Job("log of a task", "log --task t1", "list(log(task='t1'))", AB),
    Job("power", "power a --effect 0.05", "power('a', effect=0.05)", A),
    Job("simulate", "simulate a --effect 0.05", "simulate('a', effect=0.05)", A),
    Job("label", "label a --export sheet.csv", "label('a', export='sheet.csv')", A),
    Job(
        "calibrate",
        "calibrate a --grader refunded --labels labels.jsonl",
        "calibrate('a', 'refunded', 'labels.jsonl')",
        A,
    ),
    Job(
        "correct",
        "correct a t1 0 --score 0.5 --reason why",
        "correct('a', 't1', 0, score=0.5, reason='why')",
        A,
    ),
    Job("corrections", "corrections", "corrections()", ("correct",)),
    Job("recordings list", "recordings list", "recordings_list()", A),
    Job("recordings check", "recordings check", "recordings_check()", A),
    Job("recordings misses", "recordings misses c", "recordings_misses('c')", MISSES),
    Job("recordings export", "recordings export tapes", "recordings_export('tapes')", A),
    Job(
        "recordings import",
        "recordings import tapes --ledger {new}",
        "recordings_import('tapes', ledger='{new}')",
        ("recordings export",),
    ),
    Job("continue", "continue c", "continue_run('c')", MISSES),
    *map(_export, ("jsonl", "csv", "parquet")),
    *_sharing("bundle", "a.bundle", "a"),
    *_sharing("whole remote", "{remote}"),
    Job("push, nothing new", "push {remote}", "push('{remote}')", ("push, whole remote",)),
    Job("push, ledger", "push {new} a", "push('{new}', 'a')", A),
    Job("suite check", "suite check upkept.jsonl --fix", "suite_check('upkept.jsonl', fix=True)"),
    Job("suite add", f"suite add more.jsonl {UPKEPT}", "suite_add('more.jsonl', 'upkept.jsonl')"),
    Job("suite merge", f"suite merge {UPKEPT}", "suite_merge('upkept.jsonl')"),
    Job("suite list", "suite list", "suite_list()", A),
    Job("suite diff", "suite diff a upkept.jsonl", "suite_diff('a', 'upkept.jsonl')", A),
    Job("suite retire", "suite retire a b c", "suite_retire(['a', 'b', 'c'])", AB + MISSES),
    Job("suite scan", "suite scan {input}", "suite_scan('{input}')", format="openai"),
    Job(
        "suite inject",
        f"suite inject t1 Leak --tool lookup --says leaked {UPKEPT}",
        "suite_inject('t1', 'Leak', tool='lookup', says='leaked', suite='upkept.jsonl')",
        A,
    ),
    Job(
        "suite add-trace",
        f"suite add-trace {{input}} --id {FIRST_TRACE} --keep-duplicates {UPKEPT}",
        f"suite_add_trace('{{input}}', 'upkept.jsonl', ids='{FIRST_TRACE}', keep_duplicates=True)",
        format="complaints",
        scrubs=True,
    ),
    Job(
        "drift",
        "drift {input} --no-scrub --ledger {new}",
        "drift('{input}', scrub=False, ledger='{new}')",
        format="otel",
    ),
    Job("rescore", "rescore a --grader evals.py:thorough", "rescore('a', 'evals.py:thorough')", A),
    Job(
        "rescore all",
        "rescore --all --grader evals.py:thorough",
        "rescore(all=True, graders='evals.py:thorough')",
        AB,
    ),
    Job("verify", "verify", "verify()", AB),
    Job("rebuild", "rebuild", "rebuild()", AB),
    Job("erase", "erase a t2 --reason why", "erase('a', 't2', reason='why')", AB),
    Job("suite seal", f"suite seal {UPKEPT}", "suite_seal('upkept.jsonl')", A),
    Job(
        "run, holdout",
        "run upkept.jsonl --holdout --tools live",
        "run('upkept.jsonl', holdout=True, tools='live')",
        (*AB, "suite seal"),
    ),
    Job("suite gap", "suite gap", "suite_gap()", ("run, holdout",)),
    Job(
        "suite unseal",
        f"suite unseal --reason why {UPKEPT}",
        "suite_unseal('why', 'upkept.jsonl')",
        ("suite seal",),
    ),
)


def with_needs(wanted):
    """These jobs and all that they need, in order."""
    names = {job.name for job in wanted}
    for job in reversed(JOBS):
        if job.name in names:
            names.update(job.needs)
    return [job for job in JOBS if job.name in names]
