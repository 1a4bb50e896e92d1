"""Each format's reader, on what its public samples do not show."""

import json
import struct
import zipfile
import zlib
from collections import Counter

import pytest
import zstandard

import evalledger
from evalledger.ledger.errors import InputError
from evalledger.ledger.formats.trial_stream import read_trials
from evalledger.ledger.steps import Message, ModelCall, ToolCall, ToolError

NOON = 1_767_268_800  # 2026-01-01T12:00:00Z.


@pytest.fixture
def put(tmp_path):
    def put(name, *records):
        (path := tmp_path / "logs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(r if isinstance(r, str) else json.dumps(r) for r in records))
        return path

    return put


def trials(path, **options):
    return [trial for _, trial in read_trials(path, **options)]


def said(trial):
    return [step for step in trial.transcript.steps if type(step) is not ModelCall]


HEADER = {"status": "success", "eval": {"task": "t", "model": "m", "created": "2026-01-01T12:00Z"}}


def sample(id_=1, epoch=1, value="C", **fields):
    scores = {"match": {"value": value}}
    return {"id": id_, "epoch": epoch, "input": "Hi", "scores": scores, **fields}


def write_zstd_zip(path, members):
    """zipfile cannot write method 93, so each member is stored and then relabelled."""
    plain = {name: json.dumps(value).encode() for name, value in members.items()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in plain.items():
            archive.writestr(name, zstandard.compress(data[:9]) + zstandard.compress(data[9:]))
            member = archive.getinfo(name)
            member.compress_type, member.CRC, member.file_size = 93, zlib.crc32(data), len(data)
    with path.open("r+b") as file:
        for member in archive.infolist():
            file.seek(member.header_offset + 8)
            file.write(struct.pack("<H", 93))
    return path


@pytest.mark.parametrize(
    ("value", "score"),
    [
        *{"C": 1, "I": 0, "P": 0.5, "N": 0, "yes": 1, "0.25": 0.25, True: 1, 0.5: 0.5}.items(),
        *((value, None) for value in (7, -1, "good", [1], float("nan"))),
    ],
)
def test_an_inspect_score_is_a_fraction_or_ungraded(put, value, score):
    [trial] = trials(put("log.json", HEADER | {"samples": [sample(value=value)]}))

    assert (trial.score, trial.began_at) == (score, NOON * 10**6)


def test_inspect_scorers_are_graders_and_the_logs_headline_is_the_pass_rate(project, put):
    scores = {"match": {"value": "I"}, "judge": {"value": {"tone": "P", "facts": True}}}
    results = {"headline": {"scorer": "judge", "score": "facts"}}
    samples = [sample(scores=scores), sample(epoch=2, error={"message": "Overloaded"})]
    evalledger.import_run(put("log.json", HEADER | {"results": results, "samples": samples}))

    report = evalledger.report("log")

    rates = {member.grader: member.pass_rate for member in report.members}
    assert rates == {"judge.facts": 1, "match": 0, "judge.tone": 0.5}
    assert (report.pass_rate, report.tasks, report.trials, report.errored) == (1, 1, 2, 1)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_a_zstd_eval_has_its_attachments_errors_and_only_the_agents_calls(tmp_path, is_chunked):
    call = {"id": "c", "function": "look", "arguments": {"q": "attachment://0"}}
    messages = [
        {"role": "assistant", "id": "m", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c", "error": {"type": "timeout", "message": "Slow"}},
    ]
    usage = {"input_tokens": 3, "input_tokens_cache_read": 4, "output_tokens": 1}
    output = {"model": "m-1", "usage": usage, "choices": [{"message": {"id": "m"}}]}
    events = [
        {"event": "model", "model": "m", "output": output},
        {"event": "span_begin", "id": "s", "type": "scorer"},
        {"event": "model", "model": "judge", "span_id": "s", "output": output},
    ]
    whole = sample(messages=messages, events=events, attachments={"0": "long text"})
    members = {"samples/1_epoch_1.json": whole}
    if is_chunked:
        pieces = {"sample": sample(message_refs=[[1, 3]]), "messages/0": [{}, *messages]}
        pieces |= {"events/0": events, "attachments/0": ["long text"]}
        members = {f"samples/1_epoch_1/{name}.json": value for name, value in pieces.items()}

    [trial] = trials(write_zstd_zip(tmp_path / "log.eval", {"header.json": HEADER, **members}))

    assert trial.transcript.steps == [
        ModelCall("m", input_tokens=7, output_tokens=1, cached_tokens=4, snapshot="m-1"),
        ToolCall("look", {"q": "long text"}, error=ToolError("timeout", "Slow")),
    ]


def test_what_a_cancelled_inspect_log_never_reached_is_errored(put):
    spec = HEADER["eval"] | {"dataset": {"sample_ids": [1, 2]}, "config": {"epochs": 2}}

    read = trials(put("log.json", {"status": "cancelled", "eval": spec, "samples": [sample()]}))

    assert Counter(trial.outcome for trial in read) == {"completed": 1, "errored": 3}


def test_tau2_tells_the_agents_faults_and_calls_from_others(put):
    def asks(role, name):
        call = {"id": name, "name": name, "arguments": {}, "requestor": role}
        answer = {"role": "tool", "id": name, "content": "No", "requestor": role, "error": True}
        return [{"role": role, "tool_calls": [call]}, answer]

    info = {"agent_info": {"llm": "m"}}
    put("results.json", {"info": info, "tasks": [{"id": "7", "ticket": "Fix it."}]})
    for number, reason in enumerate(("max_steps", "infrastructure_error")):
        ended = {"termination_reason": reason, "reward_info": {"reward": 0}, "agent_cost": 0.0}
        messages = asks("user", "reboot") + asks("assistant", "look")
        path = put(f"simulations/{number}.json", {"task_id": "7", "messages": messages, **ended})

    (task, failed), (_, broken) = read_trials(path.parents[1])

    assert task.input == {"ticket": "Fix it."}
    assert (failed.score, failed.spent.cost_usd) == (0, None)
    assert (broken.outcome, broken.score) == ("errored", None)
    assert "max_steps" in failed.transcript.failure
    assert [s for s in said(failed) if type(s) is ToolCall] == [
        ToolCall("look", {}, error=ToolError("ToolError", "No"))
    ]


def test_an_agentdojo_error_is_no_successful_attack(put):
    names = {"suite_name": "s", "pipeline_name": "p", "user_task_id": "u", "attack_type": "a"}
    ended = {"messages": [], "error": "Too long", "utility": False, "security": True}

    [trial] = trials(put("run.json", names | ended))

    assert (trial.outcome, trial.scores["attack_success"]) == ("errored", None)


def trajectory(*steps, **fields):
    return {"schema_version": "ATIF-v1.7", "agent": {"name": "a"}, "steps": steps, **fields}


def test_a_harbor_job_is_one_run_with_its_rewards(project, put):
    def result(task, rewards, error=None):
        fault = error and {"exception_type": error, "exception_message": "Late"}
        names = {"task_name": task, "trial_name": "x", "agent_info": {"name": "a"}}
        return names | {"verifier_result": {"rewards": rewards}, "exception_info": fault}

    asked = {"source": "user", "message": "Go"}
    call = {"tool_call_id": "c", "function_name": "ls", "arguments": {}}
    answer = {"results": [{"source_call_id": "c", "content": "a.txt"}]}
    acted = {"source": "agent", "tool_calls": [call], "observation": answer}
    more = "trajectory.cont-1.json"
    put("fix__aaaaaaa/agent/trajectory.json", trajectory(asked, continued_trajectory_ref=more))
    put(f"fix__aaaaaaa/agent/{more}", trajectory(asked | {"is_copied_context": True}, acted))
    put("fix__aaaaaaa/agent/episode-0/debug.json", {"messages": [{"role": "user"}]})
    put("fix__aaaaaaa/result.json", result("fix", {"style": 0.5, "reward": 1}))
    put("fix__bbbbbbb/result.json", result("fix", {"reward": 0}, "AgentTimeoutError"))
    put("build__ccccccc/result.json", result("build", None, "EnvironmentStartTimeoutError"))
    put("sort__ddddddd/agent/trajectory.json", trajectory(asked))
    job = put("sort__ddddddd/verifier/reward.txt", "1\n").parents[2]

    imported = evalledger.import_run(job, "job")

    report = evalledger.report("job")
    assert (report.tasks, report.trials, report.errored, report.pass_rate) == (3, 4, 1, 0.75)
    assert imported.skipped == {"other files of Harbor trials": 1}
    [joined] = [trial for trial in trials(job) if "style" in trial.scores]
    assert said(joined) == [Message("user", "Go"), ToolCall("ls", {}, "a.txt")]


def span(number, attributes, events=(), parent=None, **fields):
    ids = {"trace_id": "ab" * 16, "span_id": f"{number:016x}"}
    ids["parent_span_id"] = parent and f"{parent:016x}"
    events = [{"name": name, "attributes": given} for name, given in events]
    times = {"start_time": NOON + number, "end_time": NOON + number + 1}
    return {"name": "s", **ids, **times, "attributes": attributes, "events": events, **fields}


def otlp(given):
    def pairs(attributes):
        return [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()]

    own = {"traceId": given["trace_id"], "spanId": given["span_id"], "name": "s"}
    own["startTimeUnixNano"] = str(given["start_time"] * 10**9)
    own["attributes"] = pairs(given["attributes"])
    own["events"] = [e | {"attributes": pairs(e["attributes"])} for e in given["events"]]
    return {"resourceSpans": [{"scopeSpans": [{"spans": [own]}]}]}


CHAT = {"gen_ai.operation.name": "chat"}
ASKS = [{"id": "c", "function": {"name": "look", "arguments": '{"q": 1}'}}]
HISTORY = [
    {"role": "user", "content": "Hi"},
    {"role": "assistant", "tool_calls": ASKS},
    {"role": "tool", "tool_call_id": "c", "content": "Found"},
    {"role": "assistant", "content": "Done"},
]
EXPECTED = [
    Message("user", "Hi"),
    ToolCall("look", {"q": 1}, "Found"),
    Message("assistant", "Done"),
]


def as_attributes(number, inputs, reply):
    content = {"gen_ai.input.messages": inputs, "gen_ai.output.messages": [reply]}
    return span(number, CHAT | {name: json.dumps(value) for name, value in content.items()})


def as_details_event(number, inputs, reply):
    details = as_attributes(number, inputs, reply)["attributes"]
    return span(number, CHAT, [("gen_ai.client.inference.operation.details", details)])


def as_message_events(number, inputs, reply):
    events = [
        (f"gen_ai.{m['role']}.message", {"gen_ai.event.content": json.dumps(m)}) for m in inputs
    ]
    return span(number, CHAT, [*events, ("gen_ai.choice", {"message": json.dumps(reply)})])


@pytest.mark.parametrize("envelope", [dict, otlp])
@pytest.mark.parametrize("written", [as_attributes, as_details_event, as_message_events])
def test_a_trace_is_gathered_from_lines_and_files_in_any_convention(put, written, envelope):
    early, late = written(1, HISTORY[:1], HISTORY[1]), written(2, HISTORY[:3], HISTORY[3])
    other = span(3, {"http.method": "GET"}, trace_id="cd" * 16)
    put("a.json", envelope(late), envelope(other), '{"cut": ')
    folder, skipped = put("b.jsonl", envelope(early), envelope(late)).parent, Counter()

    [(task, trial)] = read_trials(folder, skipped=skipped)

    assert (task.id, task.input, trial.began_at) == ("ab" * 16, "Hi", (NOON + 1) * 10**6)
    assert said(trial) == EXPECTED
    assert sorted(skipped.values()) == [1, 1]


@pytest.mark.parametrize(("inner", "outcome"), [("LLM", "errored"), ("TOOL", "completed")])
def test_a_failed_trace_is_errored_only_where_the_model_failed(put, inner, outcome):
    failed = {"status": {"status_code": "ERROR", "description": "Broke"}}
    root = span(1, {"openinference": {"span": {"kind": "AGENT"}}, "session.id": "s1"}, **failed)
    child = span(2, {"openinference.span.kind": inner}, parent=1, **failed)

    [(task, trial)] = read_trials(put("spans.json", [child, root]), cluster_by="session.id")

    assert (trial.outcome, trial.cause or trial.transcript.failure) == (outcome, "Broke")
    assert (task.cluster, trial.latency_ms) == ("s1", 2000)


BLOCKS = [
    {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
    {
        "role": "assistant",
        "content": [
            {"type": "thinking", "thinking": "Hm"},
            {"type": "tool_use", "id": "c", "name": "look", "input": {"q": 1}},
        ],
    },
    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "Found"}]},
    HISTORY[3],
]
ITEMS = [
    HISTORY[0],
    {"type": "function_call", "call_id": "c", "name": "look", "arguments": '{"q": 1}'},
    {"type": "function_call_output", "call_id": "c", "output": "Found"},
    HISTORY[3],
]


HOSTED = {"type": "mcp_call", "id": "c", "name": "look", "arguments": '{"q": 1}', "output": "Found"}


def stream(*deltas):
    chunks = (json.dumps({"choices": [{"index": 0, "delta": delta}]}) for delta in deltas)
    return "".join(f"data: {chunk}\n\n" for chunk in (*chunks, "[DONE]"))


@pytest.mark.parametrize(
    "record",
    [
        *({"messages": messages} for messages in (HISTORY, BLOCKS, ITEMS)),
        {"request": {"messages": HISTORY[:3]}, "response": {"choices": [{"message": HISTORY[3]}]}},
        {"request": {"model": "m", "input": ITEMS[:3]}, "response": {"output": ITEMS[3:]}},
        {"messages": HISTORY[:3], "response": "Done"},
        {
            "messages": HISTORY[:3],
            "response": {"body": stream({"content": "Do"}, {"content": "ne"})},
        },
        {"messages": [HISTORY[0], HOSTED, HISTORY[3]]},
    ],
)
def test_a_chat_reads_alike_from_either_provider(put, record):
    record = record | {"timestamp": "2026-01-01T13:00:00+01:00", "metadata": {"user": "ann"}}
    path, skipped = put("chats.jsonl", record, {"messages": "none"}), Counter()

    [(task, trial)] = read_trials(path, cluster_by="user", skipped=skipped)

    assert (said(trial), trial.began_at, task.cluster) == (EXPECTED, NOON * 10**6, "ann")
    assert skipped == {"records without well-formed `messages`": 1}
    with pytest.raises(InputError, match=r"`team` to cluster by\. Choose from .*`user`"):
        trials(path, cluster_by="team")


def test_a_damaged_line_among_scored_chats_is_refused(put):
    record = {"task_id": "a", "score": 1, "messages": HISTORY}

    assert [(t.score, said(t)) for t in trials(put("a.jsonl", record))] == [(1, EXPECTED)]
    with pytest.raises(InputError, match="line 2: A record is not a whole JSON object"):
        trials(put("b.jsonl", record, '{"task_id": "b", "sco'))


def test_a_streamed_call_is_joined_from_its_pieces(put):
    start = {"index": 0, "id": "c", "function": {"name": "look", "arguments": '{"q"'}}
    end = {"index": 0, "function": {"arguments": ": 1}"}}
    body = stream({"tool_calls": [start]}, {"tool_calls": [end]})

    [trial] = trials(put("a.jsonl", {"messages": HISTORY[:1], "response": {"body": body}}))

    assert said(trial)[1] == ToolCall("look", {"q": 1}, source="unanswered")


def test_a_result_with_a_strange_id_answers_no_call_where_the_other_ids_fit(put):
    asks = {"role": "assistant", "tool_calls": [ASKS[0], ASKS[0] | {"id": "d"}]}
    stray = {"role": "tool", "tool_call_id": "z", "content": "Stray"}

    [trial] = trials(put("a.jsonl", {"messages": [asks, HISTORY[2], stray]}))

    assert said(trial)[1:] == [
        ToolCall("look", {"q": 1}, source="unanswered"),
        Message("tool", "Stray"),
    ]


def test_chats_keep_their_scores_and_their_messages_where_some_lack_one(put):
    rows = {"task_id": "a", "score": 0}, {"task_id": "b", "score": 1, "messages": HISTORY}

    bare, full = trials(put("a.jsonl", *rows))
    [unnamed] = trials(put("b.jsonl", {"id": "c", "score": 0.5, "messages": HISTORY}))

    assert (bare.score, bare.transcript, said(full), unnamed.score) == (0, None, EXPECTED, 0.5)


@pytest.mark.parametrize("other", [4, -1])
def test_a_1_on_another_scale_is_no_pass(project, put, other):
    log = HEADER | {"samples": [sample(1, value=1), sample(2, value=other)]}

    report = evalledger.report(evalledger.import_run(put("log.json", log)).run)

    assert (report.pass_rate, report.ungraded, report.members[0].ungraded) == (None, 2, 2)
    assert "scale is unknown" in report.examples["ungraded"]


def test_a_harbor_trial_with_no_trajectory_has_what_it_spent(put):
    result = {"task_name": "t", "trial_name": "t__abcdefg", "agent_info": {"name": "a"}}
    result["agent_result"] = {"n_input_tokens": 7, "n_output_tokens": 2, "cost_usd": 0.5}

    [trial] = trials(put("t__abcdefg/result.json", result))

    assert trial.spent[1:] == (7, 2, 0.5)


def vercel():
    def model(number, inputs, **reply):
        said = {f"ai.response.{name}": value for name, value in reply.items()}
        given = {"ai.prompt.messages": json.dumps(inputs), **said}
        return span(number, {"ai.operationId": "ai.generateText.doGenerate", **given})

    call = {"toolCallId": "c", "toolName": "look", "input": {"q": 1}}
    answer = {"type": "tool-result", "toolCallId": "c"}
    later = [
        {"role": "assistant", "content": [call | {"type": "tool-call"}]},
        {"role": "tool", "content": [answer | {"output": {"type": "text", "value": "Found"}}]},
    ]
    tool = {"name": "look", "id": "c", "args": '{"q": 1}', "result": '"Found"'}
    return (
        model(1, HISTORY[:1], toolCalls=json.dumps([call])),
        span(2, {"ai.operationId": "ai.toolCall"} | named("ai.toolCall", **tool)),
        model(3, [HISTORY[0], *later], text="Done"),
    )


def named(prefix, **fields):
    return {f"{prefix}.{k}": v if isinstance(v, str) else json.dumps(v) for k, v in fields.items()}


def langfuse():
    def own(number, kind, given, reply):
        fields = named("langfuse.observation", type=kind, input=given, output=reply)
        return span(number, fields, name="look")

    return (
        own(1, "generation", {"messages": HISTORY[:1]}, HISTORY[1]),
        own(2, "tool", {"args": [], "kwargs": {"q": 1}}, "Found"),
        own(3, "generation", HISTORY[:3], "Done"),
    )


def traceloop():
    tool = named("traceloop.entity", name="look", input={"args": [1], "kwargs": {}})
    return (
        as_attributes(1, HISTORY[:1], HISTORY[1]),
        span(2, tool | {"traceloop.span.kind": "tool", "traceloop.entity.output": '"Found"'}),
        as_attributes(3, HISTORY[:3], HISTORY[3]),
    )


@pytest.mark.parametrize("spans", [vercel, langfuse, traceloop])
def test_spans_in_a_producers_own_terms_read_alike(put, spans):
    assert [said(trial) for trial in trials(put("spans.jsonl", *spans()))] == [EXPECTED]


@pytest.mark.parametrize(
    ("written", "is_read"),
    [
        *((text, True) for text in ("2026/01/01 12:00", "01.01.2026 12:00", "46023.5", NOON)),
        *((text, True) for text in ("1 Jan 2026 12:00", "2026-01-01 13:00+01:00")),
        *((text, False) for text in ("1/2/2026", "3", "soon")),
    ],
)
def test_a_date_is_read_or_counted_as_unclear(put, written, is_read):
    skipped = Counter()

    [trial] = trials(put("s.csv", "task_id,score,Date", f"a,1,{written}"), skipped=skipped)

    assert (trial.began_at, skipped.total()) == ((NOON * 10**6, 0) if is_read else (None, 1))
