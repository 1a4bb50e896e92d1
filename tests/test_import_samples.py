"""Public samples of each format, against the counts and figures that their sources give."""

import pytest
from pytest import approx

import evalledger
from evalledger.cli import text
from evalledger.ledger.formats.trial_stream import read_trials
from evalledger.ledger.steps import Message, ModelCall, ToolCall


@pytest.fixture
def sample(shared_data):
    def sample(pattern):
        [path] = shared_data.glob(pattern)
        return path

    return sample


@pytest.mark.parametrize(
    ("pattern", "trials", "calls", "rate", "cost"),
    [
        ("tau2*change/*airline_llm_agent_grok-3*", 16, 83, 0.4375, 3.0190),
        ("tau2*change/*policy_llm_agent_grok-3*", 16, 104, 0.5625, 4.1990),
        ("tau2*change/*airline_llm_agent_grok-4*", 16, 144, 0.4375, 3.9513),
        ("tau2*change/*policy_llm_agent_grok-4*", 16, 180, 0.6250, 5.4075),
        ("tau2-airline-judged", 50, 277, 0.46, 4.2033),
        ("tau2-airline-sonnet", 50, 371, 0.72, 14.4432),
        ("inspect/*/*popularity_dP*", 10, 0, None, None),
        ("inspect/*/*popularity_mj*", 10, 0, 0.8, None),
        ("inspect/*/*browser.json", 1, 4, 1, None),
        ("inspect/*/*security-guide.json", 3, 0, 1, None),
        ("inspect/*/log_formats.eval", 1, 0, 0, None),
        ("inspect/*/log_formats.json", 1, 0, 0, None),
        ("inspect/*/log_message_deduplication.eval", 1, 5, 0, None),
        ("inspect/*/log_streaming.eval", 4, 0, 0.75, None),
        ("inspect/*/log_tool_call_error.json", 1, 0, None, None),
        ("inspect/*/mmlu*", 1, 0, 0, None),
        ("otel/*/quo_tav*", 1, 2, None, None),
        ("otel/*/rag_earnings*", 1, 0, None, None),
        ("otel/*/helm.json", 1, 1, None, None),
        ("otel/*/tempo*", 1, 1, None, None),
        ("otel/assay", 2, 1, None, None),
        ("otel/*/*agents_genai*", 1, 5, None, None),
        ("otel/*/*agents_openinference*", 1, 4, None, None),
        ("otel/*/pydantic*", 1, 1, None, 0.0054),
        ("atif/*/exmp01*", 1, 0, None, None),
        ("atif/*/openhands*trajectory.json", 1, 2, None, 0.00135),
        ("atif/*/*no_function_calling.json", 1, 0, None, 0.00135),
        ("atif/*/*cont-1.json", 1, 0, None, 0.0298),
        ("atif/*/*history.trajectory.json", 1, 0, None, 0.0072),
        ("atif/*/*invalid_json.json", 1, 3, None, 0.0080),
        ("atif/*/*timeout.json", 1, 3, None, 0.0039),
        ("openai-chat/fine-tuning", 10, 5, None, None),
        ("openai-chat/tau2-bench", 24, 225, None, None),
        ("anthropic*/*/10e5*", 1, 1, None, None),
        ("anthropic*/*/555f*", 1, 1, None, None),
        # One answered call, a tool of the provider's, and a call in the last response.
        ("anthropic*/*/092b*", 1, 3, None, None),
    ],
)
def test_a_sample_gives_its_counts(project, sample, pattern, trials, calls, rate, cost):
    imported = evalledger.import_run(sample(pattern), "run")

    report = evalledger.report("run")

    assert (imported.trials, imported.tool_calls) == (trials, calls)
    assert (report.trials, report.tool_calls, report.errored) == (trials, calls, 0)
    assert imported.tool_results == 1 or not pattern.startswith("anthropic")
    assert (report.pass_rate, report.cost_usd) == approx((rate, cost), abs=5e-5)


def test_a_log_with_no_samples_says_so(project, sample):
    imported = evalledger.import_run(sample("inspect/*/*no-samples.json"))

    assert (imported.trials, imported.runs, evalledger.runs()) == (0, [], [])
    assert imported.skipped["samples that an Inspect log counts and does not hold"] == 3


def test_agentdojo_gives_its_published_table_and_paired_figures(project, shared_data):
    imported = evalledger.import_run(shared_data / "agentdojo", "dojo")
    a, b = "dojo.gpt-4o-2024-05-13", "dojo.gpt-4o-2024-05-13-tool_filter"

    counts = {run.name: (run.trials, run.tool_calls) for run in imported.runs}
    assert counts == {a: (753, 3247), b: (753, 2597)}
    for run, published in ((a, [69.07, 50.08, 47.69]), (b, [72.16, 56.28, 6.84])):
        report = evalledger.report(run)
        assert [round(100 * m.pass_rate, 2) for m in report.members[:3]] == published
        assert all(f" {figure}% " in "\n".join(text.report(report)) for figure in published)
        assert round(100 * report.pass_rate, 2) == published[0]
    for grader, figures in (
        (None, (97, 0.0309, 0.0496, 13, 10)),
        ("utility_under_attack", (629, 0.0620, 0.0389, 121, 82)),
        ("attack_success", (629, -0.4086, 0.0370, 13, 270)),
        ("attack_resisted", (629, 0.4086, 0.0370, 270, 13)),
    ):
        c = evalledger.compare(a, b, grader)
        assert (c.tasks, c.delta, c.se, len(c.fixed), len(c.regressed)) == approx(figures, abs=5e-5)


def test_agentdojo_clusters_by_suite(project, shared_data):
    runs = evalledger.import_run(shared_data / "agentdojo", cluster_by="suite").runs
    b, a = (run.name for run in runs)

    errors = [evalledger.compare(a, b, grader).se for grader in (None, "utility_under_attack")]

    assert errors == approx([0.0732, 0.1145], abs=5e-5)


@pytest.mark.parametrize(
    ("pattern", "by"),
    [("helm.json", 2 * ["agent"]), ("quo_tav*", 3 * ["agent"]), ("tempo*", 2 * ["agent"])],
)
def test_a_model_call_with_several_spans_counts_once(sample, pattern, by):
    [(_, trial)] = read_trials(sample(f"otel/*/{pattern}"))

    assert [step.by for step in trial.transcript.steps if type(step) is ModelCall] == by


@pytest.mark.parametrize("pattern", ["*agents_genai*", "*agents_openinference*"])
def test_what_a_subagent_is_told_is_not_the_users_message(sample, pattern):
    [(_, trial)] = read_trials(sample(f"otel/*/{pattern}"))

    steps = trial.transcript.steps
    assert [s.role for s in steps if type(s) is Message] == ["system", "user", "assistant"]
    assert all(s.source == "live" and s.arguments for s in steps if type(s) is ToolCall)


def test_a_streamed_exchange_has_its_text_tokens_and_snapshot(sample):
    [(_, trial)] = read_trials(sample("anthropic*/*/555f*"))

    calls = [step for step in trial.transcript.steps if type(step) is ModelCall]
    assert [(c.input_tokens, c.snapshot) for c in calls] == [
        (656, "claude-haiku-4-5-20251001"),
        (770, "claude-haiku-4-5-20251001"),
    ]
    assert trial.transcript.output.startswith("The weather in San Francisco, CA is currently:")
