import asyncio
import base64
import json
import os
import struct
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import anthropic
import httpx
import httpx2
import msgspec
import openai
import pytest
from hypothesis import given
from hypothesis import strategies as st
from local_model import MODEL, SAMPLING

from evalledger.models.asking import Asked, model_request, with_usage
from evalledger.models.calling import complete, litellm
from evalledger.models.faults import fault_of_error, fault_of_response
from evalledger.models.formats import READERS
from evalledger.models.prices import Price, cost_of, is_moving_alias
from evalledger.models.replies import Reply, read_reply
from evalledger.models.streams import UsageChunkFilter
from evalledger.models.usage import Usage

HI = [{"role": "user", "content": "Hi"}]
CHAT = {"model": "m", "messages": HI}
SDK = {"x-stainless-lang": "python", "user-agent": "a-framework/1"}
PATHS = ["/v1/chat/completions", "/v1/responses", "/v1/messages"]
CALLS = [("get", {"id": "é1"}), ("get", {"id": "é1"}), ("now", {})]
GET_ORDER = {
    "type": "function",
    "function": {
        "name": "get_order",
        "description": "Look up an order.",
        "parameters": {
            "type": "object",
            "properties": {"order_id": {"type": "string"}},
            "required": ["order_id"],
        },
    },
}


def ask(url, body=CHAT, headers=None, hosts=(), method="POST"):
    return model_request(method, url, headers or {}, json.dumps(body).encode(), hosts)


def sse(*events):
    return b"".join(b"data: %s\n\n" % json.dumps(event).encode() for event in events)


def read(api, *events, stream=False):
    body = sse(*events) if stream else json.dumps(events[0]).encode()
    return read_reply(Asked("m", "h", stream, api), body, "")


def fetch(provider, path, stream):
    body = CHAT | {"stream": stream, "stream_options": {"include_usage": True}}
    response = httpx.post(provider.url + path, json=body)
    return ask(provider.url + path, body, SDK), response.content, response.headers["content-type"]


def by_openai(stream=False):
    with openai.OpenAI(max_retries=0) as client:
        return list(client.chat.completions.create(model="gpt-4o", messages=HI, stream=stream))


def by_responses(stream=False):
    with openai.OpenAI(max_retries=0) as client:
        return list(client.responses.create(model="gpt-4o", input="Hi", stream=stream))


def by_anthropic(stream=False):
    with anthropic.Anthropic(max_retries=0) as client:
        return list(client.messages.create(model="c", messages=HI, max_tokens=9, stream=stream))


def by_litellm_openai(stream=False, model="openai/gpt-4o"):
    return list(litellm().completion(model, HI, stream=stream, max_retries=0))


def by_litellm_anthropic(stream=False):
    return by_litellm_openai(stream, "anthropic/claude-sonnet-4-6")


every_client = pytest.mark.parametrize(
    "call", [by_openai, by_responses, by_anthropic, by_litellm_openai, by_litellm_anthropic]
)


def fault_raised_by(call, *args):
    try:
        call(*args)
    except Exception as error:
        return fault_of_error(error)
    pytest.fail("nothing was raised")


def test_importing_and_pricing_load_no_sdk():
    code = """if True:
        import sys
        from evalledger.models import asking, calling, faults, prices, replies, usage
        reply = replies.Reply(None, None, [], usage.Usage(1, 1), None)
        assert prices.cost_of(asking.Asked("gpt-4o", "api.openai.com", False), reply, {})[0]
        assert faults.fault_of_error(ValueError()) is None
        assert not {"litellm", "openai", "anthropic", "httpx", "httpx2"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code], check=True)


# Which requests are model calls


@every_client
@pytest.mark.parametrize("stream", [False, True])
def test_what_the_sdks_send_is_a_model_call(provider, call, stream):
    call(stream)
    (sent,) = provider.requests
    asked = ask(provider.url + sent.path, sent.body, sent.headers)
    assert asked[:3] == (sent.body["model"], provider.url.removeprefix("http://"), stream)


@pytest.mark.parametrize("route", ["gemini", "groq", "hosted_vllm", "ollama", "ollama_chat"])
def test_litellms_own_routes_are_model_calls(provider, route):
    provider.fail(400)
    with pytest.raises(openai.BadRequestError):
        complete(f"{route}/m", HI, api_base=provider.url, api_key="k")
    sent = provider.requests[-1]
    assert ask(provider.url + sent.path, sent.body, sent.headers).model == "m"


GOOGLE = "https://generativelanguage.googleapis.com/v1beta/models/"
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/publishers/anthropic/models/"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/model/"
AZURE = "https://shop.openai.azure.com/openai/deployments/"
CLAUDE = {"anthropic_version": "v", "messages": HI}


@pytest.mark.parametrize(
    ("url", "body", "expected"),
    [
        (GOOGLE + "g:streamGenerateContent?alt=sse", {}, ("g", True, "gemini")),
        (VERTEX + "c@1:rawPredict", CLAUDE, ("c@1", False, "messages")),
        (BEDROCK + "us.c-v1%3A0/converse-stream", {}, ("us.c-v1:0", True, "converse")),
        (BEDROCK + "c/invoke", CLAUDE, ("c", False, "messages")),
        (AZURE + "prod/chat/completions?api-version=1", CHAT, ("prod", False, "chat")),
        ("http://localhost:11434/api/chat", CHAT, ("m", True, "ollama")),
        ("https://api.cohere.com/v2/chat", CHAT, ("m", False, "cohere")),
        ("https://api.openai.com:443/v1/moderations", {"input": "x"}, ("", False, "free")),
        ("https://api.openai.com/v1/responses", {"prompt": {"id": "p"}}, ("", False, "responses")),
        ("https://api.anthropic.com/v1/messages/count_tokens", CHAT, ("m", False, "free")),
    ],
)
def test_well_known_hosts_need_no_sdk(url, body, expected):
    asked = ask(url, body)
    assert (asked.model, asked.stream, asked.api) == expected


def test_an_upload_names_its_model_in_a_form():
    url, fields = "https://api.openai.com/v1/audio/transcriptions", {"model": "whisper-1"}
    sent = httpx.Request("POST", url, data=fields, files={"file": b"\xff"})

    assert model_request("POST", url, sent.headers, sent.read()).model == "whisper-1"


def test_other_requests_are_tools():
    assert not ask("https://shop.test/v1/messages", headers={"user-agent": "python-httpx/0.29"})
    assert not ask("https://api.openai.com.shop.test/v1/chat/completions")
    assert not ask("https://sms.test/v1/messages", {"to": "1", "text": "Hi"}, SDK)
    assert not ask("https://api.openai.com/v1/chat/completions", method="GET")
    assert not ask("https://api.openai.com/v1/chat/completions", [CHAT])
    assert not ask("http://h:port/v1/messages", headers=SDK)
    for path in ("files", "batches", "messages/batches", "vector_stores/v/search"):
        assert not ask(f"https://api.openai.com/v1/{path}", headers=SDK)
    assert not ask("https://api.openai.com/v1/threads/t/messages", HI[0], SDK)


def test_model_hosts_match_by_name_or_name_and_port():
    url = "http://gpu:8000/v1/chat/completions"
    assert ask(url, hosts=["GPU"]) and ask(url, {"messages": HI}, hosts=["gpu:8000"])
    assert not ask(url, hosts=["gpu:9000"])
    assert ask("https://gpu/v1/messages", hosts=["gpu:443"])


# Usage in streams


def test_usage_is_switched_on_only_where_it_is_missing_and_allowed():
    def changed(url="https://api.openai.com/v1/chat/completions", **fields):
        body = CHAT | {"stream": True} | fields
        return with_usage(ask(url, body), json.dumps(body).encode())

    options = json.loads(changed(stream_options={"other": 1}))["stream_options"]
    assert options == {"other": 1, "include_usage": True}
    assert changed(stream_options=None)
    assert not changed(stream_options={"include_usage": True})
    assert not changed(stream=False)
    assert not changed("https://api.anthropic.com/v1/messages")
    assert not changed("https://api.mistral.ai/v1/chat/completions")


@given(st.sampled_from([b"\n", b"\r\n"]), st.integers(1, 400))
def test_the_filter_drops_only_the_usage_chunk(newline, size):
    before = b": ping\n\n" + sse(
        {"choices": [], "prompt_filter_results": [], "usage": None},
        {"choices": [{"delta": {"content": '"usage"'}}], "usage": {"total_tokens": 1}},
    )
    hidden, after = sse({"choices": [], "usage": {"total_tokens": 2}}), b"data: [DONE]\n"
    stream, hide = (before + hidden + after).replace(b"\n", newline), UsageChunkFilter()
    passed = b"".join(hide.feed(stream[at : at + size]) for at in range(0, len(stream), size))
    assert passed == before.replace(b"\n", newline)
    assert hide.flush() == after.replace(b"\n", newline)


# Replies


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("stream", [False, True])
def test_text_calls_and_usage_are_read(provider, path, stream):
    provider.snapshot = "m-2025-01-01"
    provider.usage = {"input": 1000, "cached": 800, "output": 500, "reasoning": 400}
    usage = Usage(1000, 500, 800, 400)
    said = Reply("m-2025-01-01", "Hello.", [], usage, None)
    assert read_reply(*fetch(provider, path, stream)) == said
    provider.reply, provider.usage = lambda body: CALLS, None
    calls = [{"name": name, "arguments": arguments} for name, arguments in CALLS]
    assert read_reply(*fetch(provider, path, stream)) == Reply(said[0], None, calls, None, None)


@pytest.mark.parametrize("path", PATHS)
def test_a_cut_stream_has_its_whole_usage_or_none(provider, path):
    asked, body, kind = fetch(provider, path, stream=True)
    replies = [read_reply(asked, body[:end], kind) for end in range(len(body) + 1)]
    assert {reply.usage for reply in replies} == {None, Usage(10, 5)}
    assert {reply.text for reply in replies} == {None, "Hel", "Hello."}
    assert not any(reply.error for reply in replies)
    assert all(reply.is_partial for reply in replies if reply.text != "Hello.")


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("stream", [False, True])
def test_faults_inside_a_200(provider, path, stream):
    provider.fail("error")
    reply = read_reply(*fetch(provider, path, stream))
    assert (reply.error, reply.usage) == ("The mock failed with 529.", None)
    provider.fail(200, body="<html>Bad gateway</html>")
    assert "Bad gateway" in read_reply(*fetch(provider, path, stream)).error
    provider.fail("error", body={"error": {"code": "context_length_exceeded"}})
    assert read_reply(*fetch(provider, path, stream)).error is None


@pytest.mark.parametrize("indexes", [(0, 1), (0, 0), (None, None)])
@pytest.mark.parametrize("ids", [("a", "b"), ("a", "a"), (None, None)])
@pytest.mark.parametrize("repeats_name", [False, True])
def test_streamed_calls_stay_apart(indexes, ids, repeats_name):
    pieces = [
        {"index": index, "id": id_, "function": {"name": name, "arguments": text}}
        for n, (index, id_) in enumerate(zip(indexes, ids, strict=True))
        for name, text in [("get", '{"n":'), ("get" if repeats_name else None, f"{n}}}")]
    ]
    if indexes == (0, 1) or ids == ("a", "b"):
        pieces[1], pieces[2] = pieces[2], pieces[1]
    if repeats_name and indexes != (0, 1) and ids == ("a", "b"):
        pieces[2], pieces[3] = pieces[3], pieces[2]
    reply = read(
        "chat", *({"choices": [{"delta": {"tool_calls": [p]}}]} for p in pieces), stream=True
    )
    assert reply.tool_calls == [{"name": "get", "arguments": {"n": n}} for n in (0, 1)]


def test_arguments_that_are_not_json_stay_text(provider):
    provider.reply = lambda body: [("get", "{broken")]
    assert read_reply(*fetch(provider, PATHS[0], True)).tool_calls[0]["arguments"] == "{broken"


def test_reasoning_is_billed_once_however_it_is_reported():
    details = {"completion_tokens_details": {"reasoning_tokens": 400}}
    total = {"prompt_tokens": 10, "total_tokens": 510}
    gemini = {"promptTokenCount": 10, "thoughtsTokenCount": 400, "totalTokenCount": 510}
    replies = [
        read("chat", {"usage": total | details | {"completion_tokens": 500}}),
        read("chat", {"usage": total | details | {"completion_tokens": 100}}),
        read("chat", {"usage": total | {"completion_tokens": 100}}),
        read("gemini", {"usageMetadata": gemini | {"candidatesTokenCount": 100}}),
        read("gemini", {"usageMetadata": gemini | {"candidatesTokenCount": 500}}),
    ]
    assert {reply.usage for reply in replies} == {Usage(10, 500, reasoning_tokens=400)}


def test_usage_of_zeros_or_with_a_count_missing_is_unknown():
    assert read("chat", {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}).usage is None
    assert read("chat", {"usage": {"prompt_tokens": 9}}).usage is None


def test_the_other_formats_give_their_usage():
    def aws(*payloads):
        parts = [json.dumps(payload).encode() for payload in payloads]
        return b"".join(struct.pack(">III", len(p) + 16, 0, 0) + p + bytes(4) for p in parts)

    def streamed(api, body, kind="application/vnd.amazon.eventstream"):
        reply = read_reply(Asked("m", "h", True, api), body, kind)
        return reply.text, reply.usage

    converse = aws({"delta": {"text": "Hi"}}, {"usage": {"inputTokens": 3, "outputTokens": 2}})
    assert streamed("converse", converse) == ("Hi", Usage(3, 2))
    assert streamed("converse", converse[:-1]) == ("Hi", None)
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 3, "output_tokens": 1}}},
        {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 2, "input_tokens": None}},
    ]
    wrapped = ({"bytes": base64.b64encode(json.dumps(e).encode()).decode()} for e in events)
    assert streamed("messages", aws(*wrapped)) == (None, Usage(3, 2))
    lines = b'{"response": "Hi"}\n{"done": true, "prompt_eval_count": 3, "eval_count": 2}\n'
    assert streamed("ollama", lines, "application/x-ndjson") == ("Hi", Usage(3, 2))
    billed = {"billed_units": {"input_tokens": 3, "output_tokens": 2}}
    assert read("cohere", {"usage": billed}).usage == Usage(3, 2)
    assert read("embeddings", {"usage": {"prompt_tokens": 3}}).usage == Usage(3, 0)


KEYS = """type model usage choices message delta content tool_calls function output response item
    error text name index input_tokens output_tokens candidates usageMetadata service_tier speed"""
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["message", "error"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(KEYS.split()), inner),
)


@pytest.mark.parametrize("api", READERS)
@given(JSON, st.binary(), st.booleans())
def test_no_body_raises(api, data, noise, stream):
    asked = Asked("gpt-4o", "h", stream, api)
    for body in (json.dumps(data).encode(), sse(data, data), noise, b"[" * 100_000):
        for kind in ("", "application/x-ndjson", "application/vnd.amazon.eventstream"):
            cost_of(asked, read_reply(asked, body, kind), {})


# Prices


def cost(model, usage, host="127.0.0.1:1", snapshot=None, own=None):
    return cost_of(Asked(model, host, False), Reply(snapshot, None, [], usage, None), own or {})


@pytest.mark.parametrize("key", ["m", "m-2025-01-01", "openai/m", "hosted_vllm/m"])
def test_own_prices(key):
    price = Price(2, 8, cached_input=0.5)
    found = cost("m", Usage(1000, 100, 800), snapshot="m-2025-01-01", own={key: price})
    assert found == (pytest.approx(0.0016), price)


def test_own_prices_win_and_keep_sellers_apart():
    own = {"gpt-4o": Price(1, 1), "groq/m": Price(2, 2), "together_ai/m": Price(3, 3)}
    usage = Usage(10**6, 0)
    assert cost("gpt-4o", usage, snapshot="gpt-4o-2024-08-06", own=own)[0] == 1
    assert cost("openai/gpt-4o", usage, own=own)[0] == 1
    hosts = ("api.groq.com", "api.together.ai", "api.x.ai", "gpu")
    assert [cost("m", usage, host, own=own)[0] for host in hosts] == [2, 3, None, None]


@pytest.mark.parametrize("wrong", ["input = -1", "input = nan", "input = 1\ncached = 1", ""])
def test_a_wrong_price_is_refused(wrong):
    with pytest.raises(msgspec.ValidationError):
        msgspec.toml.decode(f"output = 1\n{wrong}", type=Price)


def test_what_cannot_be_priced_is_unknown():
    usage = Usage(10, 5)
    unknown = [
        cost("no-such-model", usage),
        cost("gpt-4o", None),
        cost("gpt-4o", usage, "api.groq.com"),
        cost("gpt-4o", usage, snapshot="a-fallback-model"),
        cost("gpt-4o", usage._replace(tier="scale")),
        cost("gpt-4o-search-preview", usage),
        cost("sonar", usage, "api.perplexity.ai"),
    ]
    counts = {"input_tokens": 10, "output_tokens": 5}
    for api, body in [
        ("responses", {"usage": counts, "output": [{"type": "web_search_call"}]}),
        ("responses", {"usage": counts | {"input_tokens_details": {"audio_tokens": 1}}}),
        ("messages", {"usage": counts | {"server_tool_use": {"web_search_requests": 1}}}),
        ("messages", {"usage": counts | {"iterations": [{"type": "compaction"}]}}),
    ]:
        extra = read(api, body).usage
        assert extra
        unknown += [cost("gpt-4o", extra), cost("m", extra, own={"m": Price(1, 1)})]
    assert set(unknown) == {(None, None)}


def test_names_that_the_table_spells_differently():
    usage = Usage(10, 5)
    assert cost("gpt-4o", usage, snapshot="gpt-4o-2099-01-01") == cost("gpt-4o", usage)
    assert cost("openai/gpt-4o", usage) == cost("gpt-4o", usage)
    assert cost("prod", usage, "shop.openai.azure.com", "gpt-4o-2024-08-06")[0]
    assert cost("ft:gpt-4o-2024-08-06:shop::x1", usage)[0] > cost("gpt-4o", usage)[0]
    name, host = "us.anthropic.claude-sonnet-4-5-20250929-v1:0", BEDROCK.split("/")[2]
    assert cost(name, usage, host, "claude-sonnet-4-5-20250929") == cost(name, usage, host)
    assert cost(name, usage, host)[0]


def test_free_calls_and_stated_costs():
    assert cost_of(Asked("m", "h", False, "free"), read("free", {"input_tokens": 7}), {})[0] == 0
    usage = read("chat", {"usage": {"prompt_tokens": 1, "completion_tokens": 1, "cost": 0.5}}).usage
    assert cost("a/b", usage, "openrouter.ai") == (0.5, None)
    assert cost("a/b", usage, "gateway") == (None, None)


@pytest.mark.parametrize(
    ("seller", "host"),
    [
        ("openai", "api.openai.com"),
        ("anthropic", "api.anthropic.com"),
        ("gemini", "generativelanguage.googleapis.com"),
        ("azure", "shop.openai.azure.com"),
        ("bedrock_converse", "bedrock-runtime.us-east-1.amazonaws.com"),
        ("groq", "api.groq.com"),
        ("together_ai", "api.together.ai"),
        ("mistral", "api.mistral.ai"),
        ("xai", "api.x.ai"),
        ("deepinfra", "api.deepinfra.com"),
    ],
)
def test_list_prices_agree_with_litellm(seller, host):
    lite, wrong, compared, unknown = litellm(), [], 0, 0
    for key, entry in list(lite.model_cost.items()):
        if entry.get("litellm_provider") != seller or entry.get("mode") not in (
            "chat",
            "responses",
        ):
            continue
        if "input_cost_per_token" not in entry or "-search-" in key:
            continue
        cached = 600 if entry.get("cache_read_input_token_cost") else 0
        cases = [Usage(size, 70, cached) for size in (1000, 200_000, 300_000)]
        cases += [
            Usage(1000, 70, tier=tier)
            for tier in ("flex", "priority")
            if f"input_cost_per_token_{tier}" in entry
        ]
        if entry.get("cache_creation_input_token_cost_above_1hr"):
            cases.append(Usage(1000, 70, cached, cache_write_tokens=300, long_write_tokens=100))
        for usage in cases:
            short = usage.cache_write_tokens - usage.long_write_tokens
            details = {
                "cached_tokens": usage.cached_tokens,
                "cache_creation_tokens": usage.cache_write_tokens,
                "cache_creation_token_details": {
                    "ephemeral_5m_input_tokens": short,
                    "ephemeral_1h_input_tokens": usage.long_write_tokens,
                },
            }
            theirs = lite.cost_per_token(
                key,
                custom_llm_provider=seller.removesuffix("_converse"),
                service_tier=usage.tier,
                region_name="us-east-1" if seller == "bedrock_converse" else None,
                usage_object=lite.Usage(
                    prompt_tokens=usage.input_tokens,
                    completion_tokens=70,
                    total_tokens=usage.input_tokens + 70,
                    prompt_tokens_details=details,
                ),
            )
            ours, _ = cost(key.removeprefix(f"{seller}/"), usage, host)
            compared, unknown = compared + 1, unknown + (ours is None)
            if ours is not None and ours != pytest.approx(sum(theirs)):
                wrong.append((key, usage, ours, sum(theirs)))
    assert not wrong
    assert compared > 10 and unknown <= compared // 20


def test_surcharges_multiply():
    usage = Usage(1000, 100)
    fast = usage._replace(surcharges=("fast", "us"))
    assert cost("claude-opus-5", fast)[0] == pytest.approx(cost("claude-opus-5", usage)[0] * 2.2)
    in_europe, anywhere = (cost("gpt-5.4", usage, f"{p}api.openai.com")[0] for p in ("eu.", ""))
    assert in_europe == pytest.approx(anywhere * 1.1)


@pytest.mark.parametrize(
    ("model", "snapshot", "moves"),
    [
        ("gpt-4o", "gpt-4o-2024-08-06", True),
        ("anthropic/claude-sonnet-4-5", "claude-sonnet-4-5-20250929", True),
        ("gpt-4", "gpt-4-0613", True),
        ("mistral-large-latest", None, True),
        ("gpt-4o-2024-08-06", "gpt-4o-2024-08-06", False),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", "claude-sonnet-4-5-20250929", False),
        ("openai/gpt-4o", "gpt-4o", False),
        ("llama3", "llama3:latest", False),
        ("local", "/models/Qwen3-4B-2507-Q8.gguf", False),
        ("gpt-4o", None, False),
    ],
)
def test_moving_aliases(model, snapshot, moves):
    assert is_moving_alias(model, snapshot) is moves


# Faults


def said(message, **fields):
    return {"error": {"message": message, **fields}}


QUOTA = "You exceeded your current quota, please check your plan and billing details."
FAULTS = [
    *((status, None, "retry") for status in (408, 429, 500, 502, 503, 529)),
    *((status, None, "fatal") for status in (401, 402, 403, 404)),
    (400, None, None),
    (422, None, None),
    (429, said(QUOTA, code="insufficient_quota"), "fatal"),
    (400, said("Your credit balance is too low to access the Anthropic API."), "fatal"),
    (400, said("API key not valid. Please pass a valid API key."), "fatal"),
    (400, said("This model's maximum context length is 8192 tokens."), None),
    (403, said("Your input was flagged for violence."), None),
    (404, said("Item with id 'rs_1' not found."), None),
]


@pytest.mark.parametrize(("status", "body", "kind"), FAULTS)
def test_faults_of_responses(status, body, kind):
    fault = fault_of_response(status, {}, json.dumps(body or {}).encode())
    assert (fault and fault.kind) == kind
    assert not fault or (f"HTTP {status}" in fault.message and "\n" not in fault.message)


@every_client
def test_exceptions_get_the_verdict_of_their_response(provider, call):
    for status, body, kind in FAULTS:
        provider.fail(status, body=body, retry_after=3)
        fault = fault_raised_by(call)
        assert (fault and fault.kind) == kind, (status, body)
        assert status != 429 or kind == "fatal" or fault.wait_s == 3


def test_googles_quota_by_the_minute_is_retried():
    def fault(quota):
        details = [{"violations": [{"quotaId": quota}]}, {"retryDelay": "7s"}]
        body = said(QUOTA, status="RESOURCE_EXHAUSTED", details=details)
        return fault_of_response(429, {}, json.dumps(body).encode())

    assert fault("RequestsPerMinute")[::2] == ("retry", 7)
    assert fault("RequestsPerDay").kind == "fatal"


def test_how_long_to_wait():
    def wait(text, **more):
        return fault_of_response(503, {"Retry-After": text, **more}, b"<html>").wait_s

    assert wait("9", **{"retry-after-ms": "250"}) == 0.25
    assert wait("9", **{"retry-after-ms": "soon"}) == 9
    assert 60 < wait(format_datetime(datetime.now(UTC) + timedelta(seconds=120), True)) <= 120
    assert wait("Wed, 21 Oct 2015 07:28:00 GMT") == 0
    assert {wait(text) for text in ("", "soon", "-1", "nan", "inf", "1e12")} == {None}
    assert fault_of_response(200, {}, b"") is None


@every_client
def test_broken_connections_and_streams_are_retried(provider, call):
    for fault, stream in [("drop", False), ("cut", False), ("cut", True), ("error", True)]:
        provider.fail(fault)
        assert fault_raised_by(call, stream).kind == "retry", fault


@pytest.mark.parametrize("call", [by_openai, by_litellm_openai])
def test_too_long_a_context_is_the_agents_own_in_a_stream_too(provider, call):
    provider.fail("error", body=said("Your input exceeds the context window of this model."))
    assert fault_raised_by(call, True) is None


def test_a_timeout_is_retried(provider):
    provider.fail("hang")
    assert fault_raised_by(lambda: complete("openai/m", HI, timeout=0.2)).kind == "retry"


@every_client
def test_a_missing_key_is_fatal(provider, call, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.endswith(("_API_KEY", "_ADMIN_KEY"))]:
        monkeypatch.delenv(name)
    fault = fault_raised_by(call)
    assert fault.kind == "fatal" and "no API key" in fault.message and not provider.requests


def test_an_unknown_provider_is_fatal():
    fault = fault_raised_by(complete, "nonsense", HI)
    assert fault.kind == "fatal" and "nonsense" in fault.message


def test_a_missing_file_is_not_an_unknown_model(provider):
    with openai.OpenAI() as client:
        assert fault_raised_by(client.files.retrieve, "f") is None


def test_causes_and_groups_are_followed(provider):
    errors = []
    for status in (503, 401):
        provider.fail(status)
        with pytest.raises(openai.APIError) as caught:
            by_openai()
        errors.append(RuntimeError("wrapped"))
        errors[-1].__cause__ = caught.value
    circular = ValueError("Missing credentials")
    circular.__cause__ = circular
    assert fault_of_error(circular) is None
    assert fault_of_error(ExceptionGroup("", [circular, errors[0]])).kind == "retry"
    assert fault_of_error(ExceptionGroup("", [ExceptionGroup("", errors)])).kind == "fatal"


def test_a_bare_transport_error_counts_only_for_a_model_call():
    def fault(headers):
        request = httpx2.Request("POST", "http://h/v1/messages", headers=headers)
        return fault_of_error(httpx2.ReadError("reset", request=request))

    assert fault(SDK).kind == "retry"
    assert fault({}) is None and fault_of_error(httpx.ReadError("reset")) is None


# Calling


@pytest.mark.parametrize("model", ["openai/gpt-4o", "anthropic/claude-sonnet-4-6"])
def test_a_completed_message_can_be_sent_back(provider, model):
    provider.reply = lambda body: "Done." if body["messages"][1:] else [("get_order", {"n": 1})]
    first = complete(model, HI, [GET_ORDER], temperature=0)
    (call,) = json.loads(json.dumps(first))["tool_calls"]
    result = {"role": "tool", "tool_call_id": call["id"], "content": "shipped"}
    last = complete(model, [*HI, first, result], [GET_ORDER])
    assert last == {"role": "assistant", "content": "Done."}
    assert provider.requests[0].body["temperature"] == 0
    assert json.dumps(provider.requests[1].body).count(call["id"]) == 2


def test_thinking_blocks_are_sent_back(provider):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "signed"}
    content = [thinking, {"type": "text", "text": "Hello."}]
    usage = {"input_tokens": 1, "output_tokens": 1}
    body = {"id": "1", "model": "c", "content": content, "stop_reason": "end_turn", "usage": usage}
    provider.fail(200, body=body)
    options = {"thinking": {"type": "enabled", "budget_tokens": 1024}, "max_tokens": 2000}
    first = complete("anthropic/claude-sonnet-4-5", HI, **options)
    complete("anthropic/claude-sonnet-4-5", [*HI, first, *HI], **options)
    assert provider.requests[1].body["messages"][1]["content"] == content


def test_complete_makes_one_attempt(provider):
    provider.fail(500, times=3)
    with pytest.raises(openai.APIError):
        complete("openai/gpt-4o", HI)
    assert len(provider.requests) == 1


def test_a_real_model_calls_a_tool_and_then_answers(local_model):
    options = SAMPLING | {"api_base": local_model, "api_key": "none"}
    messages = [{"role": "user", "content": "Where is order A1?"}]
    first = complete(MODEL, messages, [GET_ORDER], **options)
    (call,) = first["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"order_id": "A1"}
    result = {"role": "tool", "tool_call_id": call["id"], "content": '{"status": "shipped"}'}
    last = complete(MODEL, [*messages, first, result], [GET_ORDER], **options)
    assert last["content"] and "tool_calls" not in last


# The mock itself


def test_the_sdks_stream_helpers_accept_the_mock(provider):
    provider.reply = lambda body: CALLS
    with anthropic.Anthropic().messages.stream(model="c", messages=HI, max_tokens=9) as stream:
        assert [(block.name, block.input) for block in stream.get_final_message().content] == CALLS
    with openai.OpenAI().responses.stream(model="m", input="Hi") as stream:
        assert len(stream.get_final_response().output) == 3
    with openai.OpenAI().chat.completions.stream(model="m", messages=HI) as stream:
        assert len(stream.get_final_completion().choices[0].message.tool_calls) == 3


def test_openai_agents_accepts_the_mock(provider):
    import agents

    @agents.function_tool
    def now() -> str:
        return "noon"

    async def run():
        async with openai.AsyncOpenAI() as client:
            model = agents.OpenAIResponsesModel("gpt-4o", client)
            agent = agents.Agent(name="clock", model=model, tools=[now])
            whole = await agents.Runner.run(agent, "Hi")
            streamed = agents.Runner.run_streamed(agent, "Hi")
            async for _ in streamed.stream_events():
                pass
            return whole.final_output, streamed.final_output

    provider.reply = lambda body: "Noon." if "noon" in str(body["input"]) else [("now", {})]
    assert asyncio.run(run()) == ("Noon.", "Noon.")
