"""Labels, agreement, pins, and what the gate makes of them. Labels here are scripted, or come from
the public data sets."""

import csv
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from pytest import approx
from test_judges import GPT, says

import evalledger
from evalledger import InputError, pairwise_judge, rubric_judge
from evalledger.analysis.agreement import Rated, agreement, shortfalls

CODE = """
import evalledger

def agent(trial):
    return f"{trial.input} one"

polite = evalledger.rubric_judge("openai/gpt-4o", "Polite.", api_key="key-of-today")
"""
TOML = """
[run]
suite = "suite.jsonl"
agent = "code_.py:agent"
graders = ["code_.py:polite"]
[gate]
margin = 0.5
"""
LOW = {"min_labels": 20}


def material(body):
    return json.loads("\n".join(body["messages"][1]["content"].splitlines()[1:-1]))


def truth(task):
    return "pass" if int(task[1:]) % 2 else "fail"


def rightly(blind):
    return truth(json.loads(blind.material)["input"])


def label_file(project, labels):
    return project.write("l.csv", "task_id,label\n" + "".join(f"{t},{v}\n" for t, v in labels))


def sheet(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def judged(project, provider):
    """A baseline of 20 tasks, under a judge that is always right."""
    provider.reply = lambda body: says(truth(material(body)["input"]))
    project.suite(20)
    project.write("code_.py", CODE)
    project.write("evalledger.toml", TOML)
    evalledger.run(name="old")
    evalledger.baseline_set("old")


def test_a_label_file_is_stored_once_and_compared_with_uncorrected_verdicts(project):
    project.table("r", {"a": [1], "b": [1], "c": [0], "d": [0], "e": ["ungraded"], "f": [1]})
    rows = ["a,1,x", "b,fail,x", "c,0,x", "d,no,x", "e,1,x", "f,1,x", "f,0,y", "a,1,y"]
    project.write("l.csv", "\n".join(["task_id,label,by", *rows]))
    evalledger.correct("r", "b", score=0, reason="Seen the verdict.")

    found = project.cli("calibrate", "r", "--grader", "imported", "--labels", "l.csv", "--json")
    text = project.cli("calibrate", "r", "--grader", "imported", "--labels", "l.csv")

    keys = ("items", "agreement", "kappa", "ungraded", "split")
    assert [found[key] for key in keys] == [4, 0.75, 0.5, 1, 1]
    assert found["confusion"]["fail"] == {"fail": 2, "pass": 1} and "task b, trial 0" in text
    assert [(p["between"], p["agreement"]) for p in found["labellers"]] == [(["x", "y"], 0.5)]
    assert len(list(evalledger.log(types="label_given"))) == 8 and evalledger.verify().ok
    assert "pin needs 50" in project.cli("pin", "r", "--grader", "imported", code=1)


def test_a_label_for_some_trials_of_a_task_names_them(project):
    project.table("r", {"a": [0, 0, 1]})
    project.write("l.csv", "task_id,trial,label\na,2,pass")

    found = evalledger.calibrate("r", "imported", "l.csv")

    assert (found.agreement, found.kappa, found.ci) == (1, None, None)
    for task, problem in (("a", "has the trials 0, 1, 2"), ("z", "no trial of task")):
        with pytest.raises(InputError, match=problem):
            evalledger.calibrate("r", "imported", label_file(project, [(task, 1)]))


def test_neither_luck_nor_one_class_earns_a_pin():
    def passes(cells):
        kinds = [("pass", "pass"), ("pass", "fail"), ("fail", "pass"), ("fail", "fail")]
        pairs = [kind for kind, n in zip(kinds, cells, strict=True) for _ in range(n)]
        found = agreement([Rated(str(n), *pair) for n, pair in enumerate(pairs)])
        return not shortfalls(found, 0, 0.6, 50)

    at_the_bar = np.random.default_rng(1).multinomial(50, [0.4, 0.1, 0.1, 0.4], 300)
    assert sum(map(passes, at_the_bar)) <= 12 and passes([24, 1, 1, 24])
    assert not passes([200, 0, 0, 0]) and not passes([200, 0, 0, 2])


def test_labelling_is_blind_in_proportion_and_stored_at_once(project):
    project.suite(20)
    agent = evalledger.agent(lambda trial: "\x1b[2J\x9b\u202e", prompt="Version two.")
    project.run(agent, lambda t: int(t.task.id[1:]) < 5, name="secret-name")
    seen = []

    process = project.start("label", "latest", "--by", "x", stdin=subprocess.PIPE)
    shown = process.communicate("what\ns\n")[1]
    evalledger.label("latest", n=8, by="x", ask=lambda b: seen.append(b.material) or "pass")

    assert "2 of 20" in shown and not any(s in shown for s in ("secret", "two", *"\x1b\x9b\u202e"))
    assert sum(int(json.loads(text)["input"][1:]) < 5 for text in seen) == 2
    answers = iter(["fail"])
    with pytest.raises(StopIteration):
        evalledger.label("latest", by="x", ask=lambda blind: next(answers))
    assert evalledger.label("latest", by="x", ask=lambda blind: None).items == 11


def test_a_sheet_of_pairs_comes_back_from_a_spreadsheet(project, provider):
    provider.reply = lambda body: says("a" if material(body)["A"]["output"] == "né" else "b")
    project.suite(20)
    project.run(lambda trial: "=" * 40_000, name="old")
    project.run(lambda trial: "né", name="new")
    judge = pairwise_judge(GPT, "-Shorter.")
    evalledger.label(["old", "new"], judge=judge, export="s.csv")
    rows = sheet("s.csv")
    assert not any(cell.startswith(("=", "-")) for row in rows for cell in row.values())
    for row in rows:
        row["label"] = "B " if "==" in row["transcript"].partition('"B"')[0] else "A"
    stored = []

    for encoding, separator in (("cp1252", ";"), ("utf-16", "\t")):
        with Path("s.csv").open("w", encoding=encoding, newline="") as file:
            csv.writer(file, delimiter=separator).writerows([rows[0], *(r.values() for r in rows)])
        stored.append(evalledger.label(["new", "old"], pairs=True, import_="s.csv").stored)
    found = evalledger.calibrate(["old", "new"], judge=judge)

    assert stored == [20, 0] and {row["label"] for row in rows} == {"A", "B "}
    assert found.confusion == {"b": {"b": 20}} and found.position_bias == 0.5
    assert found.length_bias.grader == 0
    with pytest.raises(InputError, match="exists"):
        evalledger.label("old", export="s.csv")


def test_the_gate_needs_a_pin_or_an_override(judged, project, provider):
    project.edit("code_.py", "one", "two")
    asked = len(provider.requests)

    ahead = evalledger.ci()
    assert "not pinned" in ahead.reasons[0] and len(provider.requests) == asked
    assert evalledger.ci(anyway=True, accept="Fine.").decision == "inconclusive"
    assert evalledger.gate("old", "latest").decision == "inconclusive"
    assert evalledger.ci("live", anyway=True).decision == "inconclusive"
    assert evalledger.ci(override="No labels yet.").decision == "ship"
    assert [each.what for each in evalledger.ci().overrides] == ["unpinned grader"]


def test_a_grader_that_asks_a_judge_needs_a_pin_even_on_stored_replies(judged, project):
    project.write("w.py", "from code_ import polite\n\ndef wraps(t):\n    return polite(t)\n")
    project.edit("code_.py", "one", "two")
    evalledger.run(name="new")

    evalledger.rescore(["old", "new"], "w.py:wraps")

    assert "not pinned" in evalledger.gate("old", "new", "wraps").reasons[0]


def test_a_pinned_version_gates_until_its_successor_is_pinned(judged, project, provider):
    evalledger.label("old", "polite", ask=rightly)
    first = evalledger.pin("old", "polite", **LOW)
    assert first.pin.snapshots == {GPT: ["gpt-4o"]} and first.pin.prompt_hash
    project.edit("code_.py", "one", "two")
    project.edit("code_.py", '"Polite.", api_key="key-of-today"', '"Kind.", api_key="newer-key"')
    provider.requests.clear()
    provider.snapshot = "gpt-4o-later"

    result = evalledger.ci()

    assert (result.decision, result.grader_version) == ("ship", first.grader_version)
    for note in ("gates in its place", "agent has changed", "gpt-4o-later has", "lowered bar"):
        assert note in " ".join(result.notes)
    assert {r.headers["authorization"] for r in provider.requests} == {"Bearer newer-key"}
    assert "Kind." not in str(provider.requests)
    evalledger.rescore(all=True)
    assert evalledger.gate("old", "latest").grader_version == first.grader_version
    tuned = evalledger.pin("old", "code_.py:polite", **LOW)
    assert (tuned.pinned, tuned.used) == (False, 20)
    evalledger.label("latest", "polite", ask=rightly)
    second = evalledger.pin(["old", "latest"], "code_.py:polite", **LOW)
    assert second.items == 20 and evalledger.ci().grader_version == second.grader_version


def test_a_pinned_judge_is_not_rebuilt_where_nothing_says_how_to_reach_it(
    judged, project, provider
):
    evalledger.label("old", "polite", ask=rightly)
    evalledger.pin("old", "polite", **LOW)
    project.edit("code_.py", "one", "two")
    project.edit("code_.py", GPT, "anthropic/claude-sonnet-4-5-20250929")
    provider.requests.clear()

    assert "not pinned" in evalledger.ci().reasons[0] and not provider.requests


def test_equal_trials_are_drawn_once(judged):
    evalledger.run(name="thrice", k=3)

    assert evalledger.label("thrice", "polite", ask=rightly).items == 20


def test_the_pin_of_a_screened_panel_holds_in_every_tier(judged, project):
    jury = f'evalledger.panel(polite, screen=evalledger.rubric_judge("{GPT}", "Quickly."))'
    project.write("code_.py", f"{CODE}polite = {jury}")
    assert "polite@" in evalledger.ci().reasons[0]
    evalledger.label("old", "code_.py:polite", ask=rightly)
    evalledger.pin("old", "code_.py:polite", **LOW)

    assert evalledger.ci().decision == evalledger.ci("live").decision == "ship"


def test_a_pinned_panel_is_rebuilt_behind_todays_screen(judged, project):
    jury = f'evalledger.panel(polite, screen=evalledger.rubric_judge("{GPT}", "Quickly."))'
    project.write("code_.py", f"{CODE}polite = {jury}")
    evalledger.label("old", "code_.py:polite", ask=rightly)
    pinned = evalledger.pin("old", "code_.py:polite", **LOW).grader_version
    project.edit("code_.py", "one", "two")
    project.edit("code_.py", "Polite.", "Kind.")

    for result in (evalledger.ci(), evalledger.gate("old", "latest")):
        assert (result.decision, result.grader_version) == ("ship", pinned) and result.frontier


def test_gpt_4_on_llmbar_natural(project, provider, shared_data):
    path = shared_data / "llmbar/Natural/evaluators/GPT-4/Vanilla/result.json"
    items = json.loads(path.read_text())

    def reply(body):
        shown = material(body)
        item = items[int(shown["input"][1:])]
        is_swapped = shown["A"]["output"] != item["output_1"]
        text = item["results"][0][f"swap = {is_swapped}"]["completion"][0]
        return says({"Output (a)": "a", "Output (b)": "b"}[text], text)

    provider.reply = reply
    project.suite(100)
    for side in ("output_1", "output_2"):
        outputs = {f"t{n}": item[side] for n, item in enumerate(items)}
        project.run(lambda trial, outputs=outputs: outputs[trial.input], name=side)
    file = label_file(project, [(f"t{n}", " ab"[item["label"]]) for n, item in enumerate(items)])
    project.write("j.py", f"import evalledger\nbetter = evalledger.pairwise_judge('{GPT}', 'Apt.')")
    runs, judge = ["output_1", "output_2"], "j.py:better"

    found = evalledger.calibrate(runs, labels=file, judge=judge)

    assert [order.kappa for order in found.orders] == approx([0.8977, 0.9179], abs=5e-5)
    assert (found.items, found.inconsistent, len(found.disagreements)) == (95, 5, 2)
    assert "95 of 100" in project.cli("calibrate", *runs, "--judge", judge)
    assert evalledger.pin(runs, judge=judge).pinned and len(provider.requests) == 200


@pytest.mark.parametrize(
    ("prompt", "kappa", "ungraded"),
    [
        ("customer_outcome", -0.1628, 0),
        ("policy_conversation", 0.3681, 0),
        ("quick_triage", 0.0630, 0),
        ("policy_chain_of_thought", None, 27),  # Words such as "satisfied" are no verdict.
    ],
)
def test_no_tau2_judge_prompt_is_pinned(project, provider, shared_data, prompt, kappa, ungraded):
    [path] = (shared_data / "tau2-airline-judged").glob(f"*summary_{prompt}_v1.json")
    entries = {e["task_id"]: e for e in json.loads(path.read_text())["entries"]}
    said = {t: says(e["judge_verdict"], e["judge_justification"]) for t, e in entries.items()}
    provider.reply = lambda body: said[material(body)["input"]]
    project.suite([{"id": task} for task in entries])
    project.run(lambda trial: "Done.")
    file = label_file(project, [(task, e["tau2_success"]) for task, e in entries.items()])

    found = evalledger.pin("latest", rubric_judge(GPT, "The agent did well."), file)

    assert (found.pinned, found.items) == (False, 50 - ungraded) and "Kappa is" in found.reasons[-1]
    assert kappa is None or found.kappa == approx(kappa, abs=5e-5)
    assert not list(evalledger.log(types="grader_pinned"))
