"""Exports: their rows, their formats, and their files."""

import csv
import io
import json
import re
import sys
from datetime import date

import pyarrow.parquet as pq
import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

import evalledger
from evalledger import InputError, StoreError, export, frame
from evalledger.api.settings import open_ledger
from evalledger.cli.main import cli
from evalledger.ledger.events import TasksSealed
from evalledger.ledger.export_rows import RunRows
from evalledger.ledger.formats.cells import guarded, unguarded
from evalledger.ledger.runs import find_run, suite_of

ODD = "nul \0, half \ud83d, and é"
ANSWERS = {
    "=t": "=cmd|' /C calc'!A0",
    "tab": "\t@SUM(A1)",
    "minus": -5.5,
    "odd": ODD,
    "rich": {"on": date(2026, 1, 2), "nan": float("nan"), (1, 2): {3}},
}


@evalledger.tool(effect="read")
def look(name: str):
    return ANSWERS.get(name, "PRIVATE")


@evalledger.agent(model="scripted", tools=[look])
def echo(trial):
    return look(trial.input)


def is_text(t):
    return evalledger.Verdict(isinstance(t.output, str), "-checked")


def lenient(t):
    return evalledger.Verdict.not_applicable() if t.task.id == "odd" else 0.5


@pytest.fixture
def played(project):
    project.suite([{"id": name} for name in ANSWERS])
    project.record(echo, is_text, name="a")
    return project


def rows(table, format="jsonl", *runs, **options):
    export(runs, stream := io.BytesIO(), table=table, format=format, **options)
    if format == "parquet":
        return pq.read_table(stream).to_pylist()
    text = io.StringIO(stream.getvalue().decode(), newline="")
    return list(csv.DictReader(text) if format == "csv" else map(json.loads, text))


def test_formulas_stay_text_and_odd_characters_survive_or_are_escaped(played):
    jsonl, sheet, typed = (
        [row["result"] for row in rows("tool_calls", format)]
        for format in ("jsonl", "csv", "parquet")
    )

    rich = {"on": "2026-01-02", "nan": "nan", "(1, 2)": [3]}
    escaped = ["-5.5", "nul \\x00, half \\ud83d, and é", json.dumps(rich)]
    assert jsonl == [*list(ANSWERS.values())[:4], rich]
    assert sheet == ["'=cmd|' /C calc'!A0", "'\t@SUM(A1)", *escaped]
    assert typed == [ANSWERS["=t"], ANSWERS["tab"], *escaped]
    first = rows("trials", "csv")[0]
    assert (first["task_id"], first["cost_usd"], first["score"]) == ("'=t", "", "1.0")


@given(st.text("'=-+@\t\r 1a", max_size=5))
def test_the_formula_guard_can_be_undone(cell):
    assert unguarded(guarded(cell)) == cell
    assert not guarded(cell).lstrip().startswith(("=", "+", "@", "-a"))


def test_rows_name_their_grader_version_and_show_corrections(played):
    first = evalledger.report("a")
    second = evalledger.rescore("a", lenient)
    evalledger.correct("a", "minus", score=1, reason="A number will do.", grader="is_text")

    [trial] = [row for row in rows("trials") if row["task_id"] == "minus"]
    verdicts = [row for row in rows("verdicts") if row["task_id"] == "minus"]

    assert (trial["run"], trial["config_hash"]) == ("a", first.config_hash)
    assert (trial["score"], trial["corrected"], trial["uncorrected_score"]) == (1, True, 0)
    assert [(v["grader_version"], v["score"], v["reason"]) for v in verdicts] == [
        (first.grader_version, 1, "A number will do."),
        (second.grader_version, 0.5, None),
    ]
    assert verdicts[0]["uncorrected_reason"] == "-checked"
    assert {row["grader"] for row in rows("verdicts", grader="lenient")} == {"lenient"}


@pytest.mark.parametrize("format", ["csv", "jsonl"])
def test_an_exported_trials_table_imports_with_the_same_report(played, format):
    scores = {"=a": [1, 0], "'-b": ["errored", 0.25], "c": ["ungraded", "unreplayable"], "7": [1]}
    played.table("b", scores, cluster={"=a": "@x", "'-b": "@x", "c": "y", "7": "z"})
    evalledger.rescore("a", lenient)
    fields = (
        "pass_rate se ci pass_hat_k trials errored ungraded unreplayable not_applicable by_task"
    )

    for run, grader in ("a", "lenient"), ("b", None):
        export(run, f"{run}2.{format}", grader=grader)
        evalledger.import_run(f"{run}2.{format}")
        old = evalledger.report(run, grader, tasks=True)
        new = evalledger.report(f"{run}2", tasks=True)

        assert [getattr(new, f) for f in fields.split()] == [
            getattr(old, f) for f in fields.split()
        ]


def test_sealed_tasks_are_in_no_export_and_are_counted(played):
    played.suite([{"id": "hidden"}], "held.jsonl")
    played.record(echo, is_text, suite="held.jsonl", name="held")
    with open_ledger(None) as store, store.write() as batch:
        task = suite_of(store, find_run(store, "held"))["hidden"]
        batch.add(TasksSealed(task_hashes=batch.put([task.task_hash]), tasks=1))

    result = export(to="all")

    text = "".join(path.read_text() for path in (played.folder / "all").iterdir())
    assert "hidden" not in text and "PRIVATE" not in text and "minus" in text
    assert result.sealed_trials == frame().attrs["sealed_trials"] == 1


def test_parquet_and_frames_keep_their_types_with_no_row_or_no_value(played):
    played.table("scores", {"a": ["ungraded"]})

    full, bare = (export(run, run + "/", format="parquet") for run in ("a", "scores"))
    made = frame(["a", "scores"])

    assert bare.rows == {"trials": 1, "tool_calls": 0, "verdicts": 1}
    assert all(pq.read_schema(bare.files[t]) == pq.read_schema(full.files[t]) for t in full.files)
    assert str(made.tool_calls.dtype) == "Int64" and made.tool_calls.isna().sum() == 1
    assert made.score.mean() == evalledger.report("a").pass_rate


def test_a_file_is_neither_overwritten_nor_left_half_written(played, monkeypatch):
    kept = played.write("out/verdicts.jsonl", "mine")

    with pytest.raises(InputError, match="--force"):
        export(to="out")
    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(RunRows, "verdicts", lambda *_: (_ for _ in ()).throw(StoreError()))
        export(to="out", force=True)

    assert list(kept.parent.iterdir()) == [kept] and kept.read_text() == "mine"
    assert export(to=kept, force=True).rows == {"verdicts": 5}


def test_a_wrong_name_or_a_missing_extra_gets_the_next_step(played, monkeypatch):
    with pytest.raises(InputError, match=r"End it in \.jsonl, \.csv, \.parquet"):
        export(to="out.xlsx")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    for call in frame, lambda: export(to="out.parquet"):
        with pytest.raises(InputError, match=r"evalledger\[frames\]"):
            call()

    assert not [*played.folder.glob("out*"), *played.folder.glob(".*partial")]


def test_the_command_prints_the_same_rows(played):
    sheet = CliRunner().invoke(cli, ["export", "a", "--format", "csv", "--table", "verdicts"])
    array = CliRunner().invoke(cli, ["export", "--json"])

    assert list(csv.DictReader(io.StringIO(sheet.stdout))) == rows("verdicts", "csv")
    assert json.loads(array.stdout) == rows("trials")


def test_reasons_and_causes_take_no_query_for_each_trial(project):
    def flaky(trial):
        if int(trial.task_id) % 2:
            raise evalledger.InfrastructureError(f"down for {trial.task_id}")

    def picky(t):
        return evalledger.Verdict(False, f"wrong for {t.task.id}")

    project.suite([{"id": str(n)} for n in range(60)])
    evalledger.run("suite.jsonl", flaky, picky, tools="live", retries=0)
    queries = []
    sa.event.listen(sa.Engine, "before_execute", note := lambda *_: queries.append(1))
    found = rows("trials")
    sa.event.remove(sa.Engine, "before_execute", note)

    assert [row["reason"] for row in found[::2]] == [f"wrong for {n}" for n in range(0, 60, 2)]
    assert [re.findall(r"down for (\d+)", row["cause"])[-1] for row in found[1::2]] == [
        str(n) for n in range(1, 60, 2)
    ]
    assert len(queries) < 50
