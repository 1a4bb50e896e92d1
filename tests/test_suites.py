import csv
import json
import subprocess
import sys

import pytest
import yaml

from evalledger.harness.suites import read_suite
from evalledger.ledger.errors import InputError
from evalledger.ledger.tasks import Task

RECORDS = [
    {
        "id": 7,
        "input": {"order": "A1", "count": 2, "rate": 0.5, "gift": False, "note": None},
        "expected": ["refund"],
        "state": {"orders": {"A1": "paid"}},
        "cluster": 3,
        "tags": ["billing", "easy"],
        "critical": True,
        "source": "ticket 12",
        "Owner": "Zoë",
    },
    {"id": "012", "input": ' Say "hi", then;\nstop\u2028', "expected": "42", "Owner": None},
]
TASKS = [
    Task(
        id="7",
        input={"order": "A1", "count": 2, "rate": 0.5, "gift": False, "note": None},
        expected=["refund"],
        state={"orders": {"A1": "paid"}},
        cluster="3",
        tags=["billing", "easy"],
        critical=True,
        source="ticket 12",
        metadata={"Owner": "Zoë"},
    ),
    Task(id="012", input=' Say "hi", then;\nstop\u2028', expected="42"),
]


@pytest.fixture
def read(tmp_path):
    def read(suffix, text):
        path = tmp_path / f"suite.{suffix}"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_suite(path)

    return read


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("jsonl", "\n\n".join(json.dumps(record, ensure_ascii=False) for record in RECORDS)),
        ("json", json.dumps(RECORDS, indent=2)),
        ("JSON", json.dumps({"name": "support", "tasks": RECORDS})),
        ("yaml", yaml.safe_dump(RECORDS)),
        ("yml", yaml.safe_dump({"name": "support", "tasks": RECORDS})),
        ("yaml", yaml.safe_dump_all(RECORDS)),
    ],
)
def test_json_and_yaml_give_the_same_tasks(read, suffix, text):
    assert read(suffix, text) == TASKS


@pytest.mark.parametrize(("suffix", "separator"), [("csv", ","), ("csv", ";"), ("tsv", "\t")])
def test_a_table_gives_the_same_tasks(tmp_path, suffix, separator):
    path = tmp_path / f"suite.{suffix}"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, RECORDS[0], delimiter=separator)
        writer.writeheader()
        for record in RECORDS:
            writer.writerow(
                {k: json.dumps(v) if isinstance(v, dict | list) else v for k, v in record.items()}
            )

    assert read_suite(path) == TASKS


def test_yaml_reads_scalars_as_json_would(read):
    text = (
        "- id: 012\n  input: [no, on, 12:30, 2024-05-01, 1_000, 1e3, -5, true, null, '7', !!str 8]"
    )

    (task,) = read("yaml", text + "\n  expected: {1: a}")

    assert task.id == "012"
    assert task.input == ["no", "on", "12:30", "2024-05-01", "1_000", 1e3, -5, True, None, "7", "8"]
    assert task.expected == {"1": "a"}


def test_yaml_aliases_and_merges_give_each_task_its_own_copy(read):
    first, second = read(
        "yaml",
        "base: &base {input: hi, state: {cart: []}}\n"
        "tasks:\n- {<<: *base, id: a}\n- {input: bye, <<: *base, id: b}\n",
    )

    first.state["cart"].append("pen")

    assert first.input == "hi"
    assert second == Task(id="b", input="bye", state={"cart": []})


@pytest.mark.parametrize(
    "text",
    [
        '\ufeffid,input\r\na,"x,\r\ny"\r\n',
        'Support suite, May\n\nID;Input\n\n;\na;"x,\ny"\n',
        'sep=|\n id | INPUT\n a | "x,\ny"\n',
        ',id,input,\n0,a,"x,\ny",\n',
        'id,input\na,"x,\ny"\nid,input\n',
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, text):
    assert read("csv", text) == [Task(id="a", input="x,\ny")]


def test_cells_that_are_not_json_objects_or_arrays_stay_text(read):
    (task,) = read("csv", "id,input,expected,note\na,[urgent] call me,true,[1]\n")

    assert task == Task(id="a", input="[urgent] call me", expected="true", metadata={"note": "[1]"})


def test_tags_are_split_at_commas_and_semicolons(read):
    assert read("csv", 'id,input,tags\na,x,"p, q;r;"\n')[0].tags == ["p", "q", "r"]


def test_a_cell_may_be_larger_than_the_csv_default(read):
    assert read("csv", "id,input\na," + "x" * 500_000)[0].input == "x" * 500_000


def test_lone_surrogates_and_nul_are_kept(read):
    assert read("jsonl", r'{"id": "a", "input": "\ud800 \u0000"}')[0].input == "\ud800 \x00"


@pytest.mark.parametrize("field", ["stage", "status", "resource", "source_id", "task", "output"])
def test_a_field_that_only_resembles_a_known_one_is_metadata(read, field):
    (task,) = read("jsonl", json.dumps({"id": "a", "input": "x", field: 1}))

    assert task.metadata == {field: 1}


def test_a_near_name_beside_the_known_field_is_metadata(read):
    assert read("csv", "id,input,expected,expect\na,x,,y\n")[0].metadata == {"expect": "y"}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("expect", "expected"), ("imput", "input"), ("tag", "tags"), ("clutser", "cluster")],
)
def test_a_misspelt_field_suggests_the_right_name(read, typed, meant):
    with pytest.raises(InputError, match=f"line 1: .*`{typed}` .* misspelling of `{meant}`"):
        read("jsonl", json.dumps({"id": "a", typed: "x"}))


A = '{"id": "a", "input": "x"}'
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
REFUSALS = [
    ("jsonl", f"{A}\n\n{A}\n", "line 3: The id 'a' is already used on line 1"),
    ("json", f'{{\n"tasks": [\n{A},\n{A}]}}', "line 4: .* on line 3"),
    ("yaml", "tasks:\n- id: 1\n  input: x\n- id: '1'\n  input: y\n", "line 4: .* on line 2"),
    ("csv", 'id,input\ncafé,"x\ny"\ncafe\u0301,z\n', "line 4: .* on line 2"),
    ("json", f'[{A},\n{{"id": "b",\n"input": {{"k": 1, "k": 2}}}}]', "line 2: .*`k` appears twice"),
    ("yaml", "- {id: a, input: x}\n- id: b\n  input: x\n  input: y\n", "line 2: .*appears twice"),
    ("jsonl", '{"id": "a", "ID": "b", "input": "x"}', "line 1: .*`id` appears twice"),
    ("csv", "id,input,Input\na,x,y\n", "line 1: .*`input` appears twice"),
    ("csv", 'id,input\na,{"k":1;"k":2}\nb,"{""k"":1,""k"":2}"\n', "line 3: .*`k` appears twice"),
    ("csv", "id;imput\na;x\n", "line 1: .*misspelling of `input`"),
    ("csv", "id,prompt\na,x\n", "line 1: No header names `input`"),
    ("csv", 'id,input\na,"x\nb,y\n', "line 2: A quote .* never closed"),
    ("csv", "id,input\na,x\nb,x,y\n", "line 3: The header has 2 cells and this row has 3"),
    ("csv", "id,input,expected\na,x\n", "line 2: The header has 3 cells and this row has 2"),
    ("csv", "id,input,\na,x,y\n", "line 2: Column 3 holds 'y' but has no name"),
    ("csv", "id,input,state\na,x,{broken\n", "line 2: `state` is not valid JSON"),
    ("csv", "id,input,tags\na,x,['p']\n", "line 2: `tags` is not valid JSON"),
    ("csv", "id,input,critical\na,x,maybe\n", "line 2: `critical` is 'maybe'"),
    ("csv", "id,input\na,\n", "line 2: `input` is empty"),
    ("csv", "id,input\na,é\n".encode("cp1252"), "line 2: The text is not UTF-8"),
    ("jsonl", '{"id": "a", "input": ""}', "line 1: `input` is empty"),
    ("jsonl", '{"input": "x"}', "line 1: The record has no `id`"),
    ("jsonl", '{"id": true, "input": "x"}', "line 1: `id` is True"),
    ("jsonl", r'{"id": "a\u0000", "input": "x"}', "line 1: `id` holds a control character"),
    ("jsonl", '{"id": "a", "input": "x", "state": []}', r"line 1: `state` is \[\]"),
    ("jsonl", f'{A}\n{{"id": "b",\n{A}\n', "line 2: This is not valid JSON"),
    ("jsonl", f'{A}\n{{"id": "b', "line 2: The JSON stops before its end"),
    ("jsonl", f"{A}\n5\n", "line 2: Found 5 in place of a record"),
    ("jsonl", '{"id": "a", "input": ' + "9" * 5000 + "}", "line 1: A number has too many digits"),
    ("json", f"[{A},]", "line 1: JSON allows no comma after the last item"),
    ("json", '{"cases": []}', "line 1: .* no list of `tasks`"),
    ("json", "[" * 100_000, "line 1: .*nested more than 100"),
    ("json", "[" * 150 + "]" * 150, "line 1: .*nested more than 100"),
    ("yaml", "[" * 100_000, "line 1: .*nest"),
    ("yaml", "[" * 150 + "]" * 150, "line 1: .*nested more than 100"),
    ("yaml", BOMB, "The aliases expand"),
    ("yaml", "- &a {id: a, input: *a}", r"line 1: The alias \*a"),
    ("yaml", "- {id: 1.10, input: x}", "line 1: `id` is 1.1, .* in quotes"),
    ("yaml", "- id: a\n  input: {{name}}", "line 1: A key is not plain text"),
    ("yaml", "- {id: a, input: !!python/name:os.getcwd ''}", "line 1: The YAML tag"),
    ("yaml", "- id: a\n  input: x: y\n", "line 1: This is not valid YAML: .* at line 2"),
    ("yaml", "- id: a\n  input: \x00\n", "line 2: YAML does not allow the character"),
    ("json", '{"tasks": []}', "has no tasks"),
    ("yaml", "# Nothing yet.\n", "has no tasks"),
    ("csv", "id,input\n", "has no tasks"),
    ("jsonl", "", "has no tasks"),
    ("xlsx", "", r"ends in one of \.jsonl"),
]


@pytest.mark.parametrize(("suffix", "text", "message"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_a_bad_suite_is_refused_with_its_file_line_and_cause(read, suffix, text, message):
    with pytest.raises(InputError, match=rf"suite\.{suffix}.*{message}"):
        read(suffix, text)


def test_a_missing_file_is_an_input_error(tmp_path):
    with pytest.raises(InputError, match=r"gone\.jsonl: Cannot be read"):
        read_suite(tmp_path / "gone.jsonl")


def test_yaml_is_not_imported_until_it_is_needed():
    code = "import sys, evalledger.harness.suites; sys.exit('yaml' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
