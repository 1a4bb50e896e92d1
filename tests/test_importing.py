"""What `import` promises whatever the format: archives, repeats, growth, crashes and keys."""

import gzip
import io
import json
import os
import shutil
import tarfile
import tracemalloc
import zipfile

import pytest

import evalledger
from evalledger.api.settings import open_ledger
from evalledger.ledger import importing
from evalledger.ledger.errors import InputError
from evalledger.ledger.formats import files
from evalledger.ledger.formats.trial_stream import read_trials
from evalledger.ledger.runs import find_run, suite_of
from evalledger.ledger.store import Ledger
from evalledger.ledger.tasks import Task


def run(number, agent="p", utility=True):
    names = {"suite_name": "s", "pipeline_name": agent, "user_task_id": f"user_task_{number}"}
    messages = [{"role": "user", "content": f"Task {number}"}]
    return json.dumps(names | {"messages": messages, "utility": utility})


@pytest.fixture
def logs(project):
    for number in range(3):
        project.write(f"logs/deep/{number}.json", run(number))
    return project.folder / "logs"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar"])
def test_the_same_trials_add_nothing_in_any_wrapping_or_under_any_name(logs, kind):
    first = evalledger.import_run(shutil.make_archive("packed", kind, logs))
    events = evalledger.verify().events

    again = [evalledger.import_run(logs), evalledger.import_run(logs, "other")]

    assert (first.name, first.trials, first.added) == ("packed", 3, True)
    assert [(r.name, r.run, r.added) for r in again] == 2 * [("packed", first.run, False)]
    assert evalledger.verify().events == events


def test_two_score_tables_with_equal_scores_are_two_runs(project):
    for name in ("a.csv", "b.csv"):
        project.write(name, "task_id,score\nt,1\n")
    added = [evalledger.import_run(*a).added for a in (["a.csv"], ["b.csv"], ["a.csv", "c"])]
    os.utime("a.csv", (1, 1))

    assert [*added, evalledger.import_run("a.csv").added] == [True, True, False, False]


def test_a_folder_that_has_grown_takes_over_its_name_and_a_changed_one_does_not(project, logs):
    old = evalledger.import_run(logs)
    project.write("logs/3.json", run(3, utility=False))

    new = evalledger.import_run(logs)

    assert new.runs[0].extends == old.run
    assert [evalledger.report(name).pass_rate for name in ("logs", old.run)] == [0.75, 1]
    project.write("logs/3.json", run(3))
    with pytest.raises(InputError, match="A different run is already named 'logs'"):
        evalledger.import_run(logs)


def test_two_agents_are_two_runs_and_the_text_says_what_was_skipped(project, logs):
    evalledger.import_run(logs, "first")
    project.write("logs/other.json", run(0, "q", False))
    project.write("logs/copy.json", run(0))
    project.write("logs/tsconfig.json", "{ // Not JSON, and not results.\n}")

    text = project.cli("import", "logs")

    assert "Already imported as first (agentdojo): 3 tasks, 3 trials" in text
    assert "Imported logs.q (agentdojo): 1 task, 1 trial" in text
    assert "files in no known format: 1" in text and "exact repeats of a trial: 1" in text


def test_one_id_for_two_tasks_is_refused_and_stores_nothing(project, logs):
    project.write("logs/z.json", run(0).replace("Task 0", "Another"))

    with pytest.raises(InputError, match="Two different tasks have the id 's/user_task_0'"):
        evalledger.import_run(logs)
    assert not project.store.exists()


@pytest.mark.parametrize("writes", [1, 2, 4])
def test_an_import_that_is_cut_short_shows_it_and_is_completed(logs, monkeypatch, writes):
    write, left = Ledger.write, iter(range(writes))

    def failing(ledger):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return write(ledger)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(importing, "BATCH_EVENTS", 1)
        patch.setattr(Ledger, "write", failing)
        evalledger.import_run(logs)
    cut = evalledger.report("logs")
    with open_ledger(None) as ledger:
        pinned = suite_of(ledger, find_run(ledger, "logs")).values()
        assert len([ledger.load(task.blob, Task) for task in pinned]) == 3

    again = evalledger.import_run(logs)

    assert (cut.finished, cut.trials, cut.planned) == (False, writes - 1, 3)
    whole = evalledger.report("logs")
    assert (again.run, again.added, whole.finished, whole.graded) == (cut.run, True, True, 3)
    assert evalledger.verify().ok


def test_any_choice_of_trials_is_stored_as_one_run(project, logs):
    project.write("logs/other.json", run(0, "q", False))
    chosen = (pair for pair in read_trials(logs) if pair[0].id.endswith("0"))

    with Ledger(project.store.url, create=True) as ledger:
        stored = importing.store_trials(ledger, chosen, "chosen")

    assert (stored.tasks, stored.trials, evalledger.report("chosen").pass_rate) == (1, 2, 0.5)


def test_keys_in_a_config_are_not_stored_whatever_their_shape(project):
    settings = {
        "api_key": "plain-looking-0",
        "nested": [{"apiKey": "q9z", "clientSecret": {"value": ["within-a-list"]}}],
        "default_headers": {"X-Team": "of-a-header"},
        "answer_key": "gold_answer",
        "max_tokens": 54321,
    }
    sample = {"id": 1, "input": "Give gold_answer", "error": {"message": "Bad plain-looking-0"}}
    log = {"eval": {"task": "t", "model": "m", "model_args": settings}, "samples": [sample]}

    evalledger.import_run(project.write("log.json", json.dumps(log)))

    stored = project.stored_bytes()
    assert not [s for s in (b"plain-looking", b'"q9z"', b"within-a", b"of-a-header") if s in stored]
    assert b"54321" in stored and b"Give gold_answer" in stored


def test_an_archive_writes_no_member_and_follows_no_link(project, tmp_path):
    with tarfile.open("runs.tar", "w") as archive:
        for number, name in enumerate(("../out.json", str(tmp_path / "absolute.json"))):
            member = tarfile.TarInfo(name)
            member.size = len(data := run(number).encode())
            archive.addfile(member, io.BytesIO(data))
        link = tarfile.TarInfo("link.json")
        link.type, link.linkname = tarfile.SYMTYPE, str(project.write("own.txt", run(9)))
        archive.addfile(link)

    imported = evalledger.import_run("runs.tar")

    assert (imported.trials, imported.skipped) == (2, {"links and special files": 1})
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize("name", ["big.json.gz", "big.zip", "big.eval", "big.tar.gz"])
def test_an_archive_that_expands_past_the_limit_is_refused(project, monkeypatch, name):
    monkeypatch.setattr(files, "FREE_BYTES", files.MIB)
    data = project.write("big.json", "0" * 8 * files.MIB)
    if name.endswith("json.gz"):
        (project.folder / name).write_bytes(gzip.compress(data.read_bytes()))
    elif name.endswith("tar.gz"):
        with tarfile.open(name, "w:gz") as archive:
            archive.add(data)
    else:
        with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(data)

    with pytest.raises(InputError, match=f"{name}: It expands to more than"):
        evalledger.import_run(name)


@pytest.mark.parametrize(("kind", "kept"), [("zip", -40), ("gztar", -40), ("tar", 3 * 1024)])
def test_an_archive_that_was_cut_is_refused(project, logs, kind, kept):
    path = project.folder / shutil.make_archive("packed", kind, logs / "deep")
    path.write_bytes(path.read_bytes()[:kept])

    with pytest.raises(InputError, match="cannot be unpacked"):
        evalledger.import_run(path)


def test_a_fault_far_into_a_long_table_is_refused_at_its_line(project):
    rows = [json.dumps({"task_id": n, "score": 1, "note": "x" * 9000}) for n in range(300)]

    with pytest.raises(InputError, match="line 301: `score` is 2"):
        list(
            read_trials(project.write("a.jsonl", "\n".join([*rows, '{"task_id": 0, "score": 2}'])))
        )


def test_memory_grows_by_a_small_share_of_the_text_that_is_imported(project, monkeypatch):
    monkeypatch.setattr(importing, "BATCH_BYTES", 2**18)

    def peak(count):
        chats = ({"messages": [{"role": "user", "content": f"{n} " * 9000}]} for n in range(count))
        path = project.write(f"{count}.jsonl", "\n".join(map(json.dumps, chats)))
        tracemalloc.start()
        evalledger.import_run(path)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size, path.stat().st_size

    evalledger.import_run(project.write("first.json", run(0)))

    (small, less_text), (large, more_text) = peak(30), peak(300)

    assert large - small < (more_text - less_text) / 10
