import json
from types import SimpleNamespace

import pytest

from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.trial_stream import read_trials
from evalledger.ledger.steps import Message, ToolCall
from evalledger.ledger.tasks import Task

TASK = {"user_id": "ann", "instruction": "Cancel it.", "actions": [], "outputs": ["done"]}


def read_import(path, cluster_by=None):
    tasks, trials = zip(*read_trials(path, cluster_by=cluster_by), strict=True)
    tasks = list({task.id: task for task in tasks}.values())
    return SimpleNamespace(format=trials[0].producer.format, tasks=tasks, trials=trials)


@pytest.fixture
def read(tmp_path):
    def read(suffix, text, cluster_by=None):
        path = tmp_path / f"results.{suffix}"
        path.write_bytes(text.encode())
        return read_import(path, cluster_by)

    return read


def result(**fields):
    return {"task_id": 0, "trial": 0, "reward": 1.0, "info": {"task": TASK}, "traj": [], **fields}


def results(*records):
    """One record a line, from line 2."""
    return "[\n" + ",\n".join(map(json.dumps, records)) + "\n]"


def asks(*ids, arguments="{}"):
    calls = [
        {"id": id_, "function": {"name": f"tool{place}", "arguments": arguments}}
        for place, id_ in enumerate(ids)
    ]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def answer(id_, content):
    return {"role": "tool", "tool_call_id": id_, "content": content}


@pytest.fixture
def transcript(read):
    return lambda *messages: read("json", results(result(traj=messages))).trials[0].transcript


def tool_calls(imported):
    steps = (step for trial in imported.trials for step in trial.transcript.steps)
    return [step for step in steps if isinstance(step, ToolCall)]


def test_the_airline_folder_gives_its_published_figures(shared_data):
    imported = read_import(shared_data / "tau-bench-airline", "user_id")

    assert (imported.format, len(imported.tasks), len(imported.trials)) == ("tau-bench", 50, 200)
    assert len(tool_calls(imported)) == 1164
    assert sum(trial.score for trial in imported.trials) == 84
    assert {trial.index for trial in imported.trials} == {0, 1, 2, 3}
    assert len({task.cluster for task in imported.tasks}) == 34


@pytest.mark.parametrize(
    ("pattern", "calls", "passes", "errored"),
    [("tool-calling-none*", 793, 73, 0), ("*preconditions*", 876, 70, 0), ("assert*", 472, 35, 34)],
)
def test_the_retail_files_give_their_counts(shared_data, pattern, calls, passes, errored):
    (path,) = (shared_data / "tau-bench-retail-versions").glob(pattern)

    imported = read_import(path)

    assert len(imported.tasks) == len(imported.trials) == 100
    assert {trial.index for trial in imported.trials} == {0}
    assert len(tool_calls(imported)) == calls
    assert all(type(c.arguments) is dict and c.source == "live" for c in tool_calls(imported))
    assert sum(trial.score == 1 for trial in imported.trials) == passes
    assert sum(trial.outcome == "errored" for trial in imported.trials) == errored
    assert sum(task.input is None for task in imported.tasks) == errored


def test_an_errored_trial_has_a_cause_and_no_score(read):
    broken = {"reward": 0.0, "info": {"error": "Connection reset"}}

    imported = read(
        "json", results(result(trial=9, **broken), result(trial=4), result(task_id=1, **broken))
    )

    assert [(t.task_id, t.index, t.outcome, t.score, t.cause) for t in imported.trials] == [
        ("0", 1, "errored", None, "Connection reset"),
        ("0", 0, "completed", 1.0, None),
        ("1", 0, "errored", None, "Connection reset"),
    ]
    assert imported.tasks == [
        Task(
            id="0",
            input={"instruction": "Cancel it.", "user_id": "ann"},
            expected={"actions": [], "outputs": ["done"]},
        ),
        Task(id="1"),
    ]


def test_a_transcript_keeps_its_order_and_exact_results(transcript):
    read = transcript(
        {"role": "system", "content": "Be kind."},
        {"role": "User", "content": [{"type": "text", "text": "Hi \ud800\x00"}]},
        {**asks("a"), "content": "Looking."},
        answer("a", ' {"total": 1.50} '),
        {"role": "assistant", "content": "Done."},
        asks("a"),
    )

    assert read.steps == [
        Message("system", "Be kind."),
        Message("user", "Hi \ud800\x00"),
        Message("assistant", "Looking."),
        ToolCall("tool0", {}, ' {"total": 1.50} '),
        Message("assistant", "Done."),
        ToolCall("tool0", {}, source="unanswered"),
    ]
    assert (read.output, read.final_state) == ("Done.", None)


@pytest.mark.parametrize(
    ("call_ids", "answer_ids", "paired"),
    [
        (["a", "b"], ["b", "a"], ["1", "0"]),
        (["a", "a"], ["a", "a"], ["0", "1"]),
        ([None, None], [None, None], ["0", "1"]),
        (["a", "b"], [None, None], ["0", "1"]),
        (["a", "b"], ["b"], [None, "0"]),
    ],
)
def test_each_call_gets_its_own_result(transcript, call_ids, answer_ids, paired):
    answers = [answer(id_, str(place)) for place, id_ in enumerate(answer_ids)]

    assert [call.result for call in transcript(asks(*call_ids), *answers).steps] == paired


def test_a_result_with_no_call_is_kept_as_a_message(transcript):
    assert transcript(answer("a", "stray")).steps == [Message("tool", "stray")]


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ('{"a": true}', {"a": True}),
        ("{'a': None}", {"a": None}),
        ('{"a": ', '{"a": '),
        ("{'a': len('x')}", "{'a': len('x')}"),
        ('{"a": 1, "a": 2}', '{"a": 1, "a": 2}'),
        ("[1]", "[1]"),
    ],
)
def test_arguments_are_json_or_a_literal_or_else_text(transcript, text, arguments):
    assert transcript(asks("a", arguments=text)).steps[0].arguments == arguments


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (result(), "Trial 0 of task 0 is already on line 2"),
        (result(trial=1, info={"task": {**TASK, "outputs": []}}), "Task 0 differs .* on line 2"),
        (result(trial=1, reward=2), "`reward` is 2"),
        (result(trial=1, info=[]), "`info` is not an object"),
        (result(trial=1, traj="hi"), "`traj` is not a list"),
        (result(trial=1, traj=[{"content": "hi"}]), "Message 1 of `traj` has the `role` None"),
        (result(trial=1, traj=[{"role": "assistant", "tool_calls": [1]}]), "Message 1 .* a tool"),
        ({"task_id": 1, "info": {}, "traj": []}, "The record has no `reward`"),
    ],
)
def test_a_bad_tau_bench_record_is_refused_at_its_line(read, second, message):
    with pytest.raises(InputError, match=rf"results\.json, line 3: {message}"):
        read("json", results(result(), second))


@pytest.mark.parametrize(
    ("suffix", "text"), [("json", results(result())), ("csv", "task_id,score,user_id\na,1,ann\n")]
)
def test_clustering_by_an_absent_field_lists_the_choices(read, suffix, text):
    with pytest.raises(InputError, match=r"`team` to cluster by\. Choose from .*`user_id`"):
        read(suffix, text, "team")


@pytest.mark.parametrize(
    ("cell", "score"),
    [
        ("1", 1.0),
        ("0,25", 0.25),
        ("80%", 0.8),
        ("33,3 %", 0.333),
        ("5E-1", 0.5),
        ("TRUE", 1.0),
        (" Fail", 0.0),
        ("NaN", None),
        ("null", None),
        ("", None),
    ],
)
def test_a_score_is_read_as_people_write_it(read, cell, score):
    (trial,) = read("csv", f"Results\nTask ID;Score\na;{cell}\n").trials

    assert (trial.outcome, trial.score, trial.transcript) == ("completed", score, None)


def test_repeated_rows_are_trials_in_order_and_nan_is_ungraded(read):
    scores = ["true", "0", "NaN", "null"]

    imported = read("jsonl", "\n".join(f'{{"task_id": 5, "score": {s}}}' for s in scores))

    assert (imported.format, imported.tasks) == ("score-table", [Task(id="5")])
    assert [(t.index, t.score) for t in imported.trials] == [(0, 1), (1, 0), (2, None), (3, None)]


def test_only_a_completed_trial_keeps_its_score(read):
    rows = "a,4,1,\na,3,0,Errored\na,2,,unreplayable\na,1,0,ungraded\n"

    imported = read("csv", "task_id,trial,score,status\n" + rows)

    assert [(t.index, t.outcome, t.score) for t in imported.trials] == [
        (3, "completed", 1.0),
        (2, "errored", None),
        (1, "unreplayable", None),
        (0, "completed", None),
    ]


@pytest.mark.parametrize(("cluster_by", "cluster"), [(None, "north"), ("user_id", "ann")])
def test_clusters_come_from_the_chosen_column(read, cluster_by, cluster):
    text = "task_id\tscore\tcluster\tUser ID\na\t1\t\t\na\t0\tnorth\tann\n"

    assert read("tsv", text, cluster_by).tasks == [Task(id="a", cluster=cluster)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task_id,score\na,80\n", "line 2: `score` is '80', which is outside 0 to 1"),
        ("task_id,score\na,-0.1\n", "line 2: .*outside 0 to 1"),
        ("task_id,score\na,good\n", "line 2: .*not a score"),
        ("task_id,score\na,0,5\n", "line 2: The header has 2 cells"),
        ("task_id,score\n,1\n", "line 2: `task_id` is empty"),
        ("task_id,score\na,1\nb,0\nAverage,0.5\n", "line 4: .*looks like a summary"),
        ("task_id,score,cluster\na,1,x\na,1,y\n", "line 3: .*'y' here and 'x' on line 2"),
        ("task_id,score,clustr\na,1,x\n", "line 1: .*misspelling of `cluster`"),
        ("task_id,score,trial\na,1,0\na,1,0\n", "line 3: Trial 0 of task a is already on line 2"),
        ("task_id,score,trial\na,1,0\na,1,\n", "line 3: .*Number all of its trials, or none"),
        ("task_id,score,trial\na,1,1.5\n", "line 2: `trial` is '1.5'"),
        ("task_id,score,status\na,1,ok\n", "line 2: `status` is 'ok'"),
        ("task_id,score\n", "holds no trials"),
    ],
)
def test_a_bad_score_table_is_refused_at_its_line(read, text, message):
    with pytest.raises(InputError, match=rf"results\.csv.*{message}"):
        read("csv", text)


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        ("json", '{"runs": []}', "are `runs`"),
        ("csv", "task_id,grade\na,1\n", "starts with 'task_id,grade'"),
        ("jsonl", "", "is empty"),
        ("pdf", "%PDF", "does not end in"),
    ],
)
def test_an_unknown_format_lists_the_known_ones(read, suffix, text, cause):
    with pytest.raises(InputError, match=f"{cause}.*tau-bench results.*a score table"):
        read(suffix, text)


def test_a_folder_passes_over_other_files_but_not_damaged_results(tmp_path):
    (tmp_path / "LICENSE.txt").write_text("Permission is granted.")
    (tmp_path / "config.json").write_text('{"model": "m"}')
    with pytest.raises(InputError, match="no importable file"):
        read_import(tmp_path)

    (tmp_path / "a.csv").write_text("task_id,score\na,1\n")
    assert read_import(tmp_path).tasks == [Task(id="a")]

    (tmp_path / "cut.json").write_text(results(result())[:-20])
    with pytest.raises(InputError, match=r"cut\.json, line 2: The JSON stops before its end"):
        read_import(tmp_path)


def test_a_missing_path_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match="gone: Cannot be read"):
        read_import(tmp_path / "gone")
