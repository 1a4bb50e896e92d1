"""A reader for each provider's format. Each takes a whole reply, or one event of a stream."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from evalledger.models import usage
from evalledger.models.usage import Json, Usage, dig

_PAID_TOOLS = ("web_search", "x_search", "file_search", "code_interpreter", "image_generation")
_CALL_FIELDS = ("arguments", "input", "action", "actions", "operation")


@dataclass
class Call:
    name: Any = None
    whole: Any = None  # The arguments, where they come as an object.
    text: str = ""
    index: Any = None
    id: Any = None

    def add(self, arguments: Any) -> None:
        if isinstance(arguments, str):
            self.text += arguments
        elif arguments is not None:
            self.whole = arguments

    def arguments(self) -> Any:
        try:
            return json.loads(self.text) if self.text else self.whole
        except (ValueError, RecursionError):
            return self.text

    def as_data(self) -> Json:
        arguments = self.arguments()
        return {"name": str(self.name or ""), "arguments": {} if arguments is None else arguments}


@dataclass
class Draft:
    snapshot: Any = None
    text: list[Any] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    counts: Json = field(default_factory=dict)
    usage: Usage | None = None
    finished: bool = False
    unpriced: bool = False

    def call(self, name: Any, arguments: Any, index: Any = None) -> None:
        self.calls.append(Call(name, index=index))
        self.calls[-1].add(arguments)

    def extend_call(self, index: Any, arguments: Any) -> None:
        for call in self.calls:
            if call.index == index:
                call.add(arguments)


def _chat_call(draft: Draft, piece: Json, streamed: bool) -> None:
    """Servers repeat or omit ids and indexes, and some repeat the name in every piece."""
    function = piece.get("function") or piece.get("custom") or {}
    name, index, id_ = function.get("name"), piece.get("index"), piece.get("id")
    placed = [call for call in draft.calls if streamed and index in (None, call.index)]
    call = next(reversed([c for c in placed if id_ and c.id == id_] or placed), None)
    if call is None or (
        name
        and call.name
        and (name != call.name or (id_ and id_ != call.id) or isinstance(call.arguments(), dict))
    ):
        draft.calls.append(call := Call(index=index))
    call.name, call.id = call.name or name, call.id or id_
    call.add(function.get("arguments", function.get("input")))


def _chat(draft: Draft, data: Json) -> None:
    draft.snapshot = data.get("model") or draft.snapshot
    draft.finished |= data.get("done") is True or "amazon-bedrock-invocationMetrics" in data
    tier = draft.counts["tier"] = data.get("service_tier") or draft.counts.get("tier")
    if counts := data.get("usage") or dig(data, "x_groq", "usage"):
        draft.usage = usage.from_openai(counts, tier)
    for choice in data.get("choices") or ():
        draft.finished |= bool(choice.get("finish_reason"))
        if choice.get("index"):
            continue
        message = choice.get("message") or choice.get("delta") or {}
        content = message.get("content") or message.get("refusal") or choice.get("text")
        draft.text += [p.get("text") for p in content] if isinstance(content, list) else [content]
        old_style = [{"function": message["function_call"]}] if message.get("function_call") else []
        for piece in message.get("tool_calls") or old_style:
            _chat_call(draft, piece, streamed=not choice.get("message"))


def _responses_item(draft: Draft, item: Json, index: Any) -> None:
    kind = item.get("type", "")
    if kind == "message":
        draft.text += [part.get("text") or part.get("refusal") for part in item["content"] or ()]
    elif kind.removesuffix("_call") in _PAID_TOOLS:
        draft.unpriced = True
    elif kind.endswith("_call") and "call_id" in item:
        draft.unpriced |= dig(item, "environment", "type") == "container_reference"
        arguments = next((item[key] for key in _CALL_FIELDS if item.get(key)), None)
        draft.call(item.get("name") or kind.removesuffix("_call"), arguments, index)


def _responses(draft: Draft, data: Json) -> None:
    match data.get("type"):
        case "response.output_text.delta" | "response.refusal.delta":
            draft.text.append(data["delta"])
        case "response.output_item.added":
            _responses_item(draft, {"content": None} | data["item"], data.get("output_index"))
        case "response.function_call_arguments.delta" | "response.custom_tool_call_input.delta":
            draft.extend_call(data.get("output_index"), data["delta"])
        case "response.completed" | "response.incomplete" | "response.failed":
            draft.finished = True
    response = data.get("response") or data
    draft.snapshot = response.get("model") or draft.snapshot
    draft.finished |= data.get("status") in ("completed", "incomplete")  # Not streamed after all.
    if response.get("output"):  # The last event repeats everything.
        draft.text, draft.calls = [], []
        for index, item in enumerate(response["output"]):
            _responses_item(draft, item, index)
    if counts := response.get("usage"):
        draft.usage = usage.from_openai(counts, response.get("service_tier"))


def _messages(draft: Draft, data: Json) -> None:
    message = data["message"] if data.get("type") == "message_start" else data
    draft.snapshot = message.get("model") or draft.snapshot
    for block in [data["content_block"]] if "content_block" in data else message.get("content", ()):
        if block.get("type") == "tool_use":
            draft.call(block["name"], block.get("input"), data.get("index"))
        draft.text.append(block.get("text"))
    draft.text.append(dig(data, "delta", "text"))
    draft.extend_call(data.get("index"), dig(data, "delta", "partial_json"))
    if counts := message.get("usage"):  # Running totals, of which an event may give only some.
        draft.counts |= {key: value for key, value in counts.items() if value is not None}
        draft.usage = usage.from_anthropic(draft.counts)
    stop = dig(data, "delta", "stop_reason") or data.get("stop_reason")
    draft.finished |= bool(stop) or data.get("type") == "message_stop"


def _gemini(draft: Draft, data: Json) -> None:
    draft.snapshot = data.get("modelVersion") or draft.snapshot
    draft.usage = usage.from_gemini(data.get("usageMetadata") or {}) or draft.usage
    draft.finished |= bool(dig(data, "promptFeedback", "blockReason"))
    for candidate in data.get("candidates", [])[:1]:
        draft.finished |= bool(candidate.get("finishReason"))
        draft.unpriced |= bool(candidate.get("groundingMetadata"))
        for part in dig(candidate, "content", "parts") or ():
            if call := part.get("functionCall"):
                draft.call(call.get("name"), call.get("args"))
            elif not part.get("thought"):
                draft.text.append(part.get("text"))


def _converse(draft: Draft, data: Json) -> None:
    index = data.get("contentBlockIndex")
    for block in dig(data, "output", "message", "content") or [data.get("start") or {}]:
        draft.text.append(block.get("text"))
        if call := block.get("toolUse"):
            draft.call(call["name"], call.get("input"), index)
    draft.text.append(dig(data, "delta", "text"))
    draft.extend_call(index, dig(data, "delta", "toolUse", "input"))
    if counts := data.get("usage"):
        draft.usage = usage.from_bedrock(counts, dig(data, "serviceTier", "type"))
    draft.finished |= bool(counts or data.get("stopReason"))


def _ollama(draft: Draft, data: Json) -> None:
    draft.snapshot = data.get("model") or draft.snapshot
    draft.text.append(dig(data, "message", "content") or data.get("response"))
    for call in dig(data, "message", "tool_calls") or ():
        draft.call(call["function"]["name"], call["function"].get("arguments"))
    draft.usage = usage.from_counts(data, "prompt_eval_count", "eval_count")
    draft.finished = data.get("done") is True


def _cohere(draft: Draft, data: Json) -> None:
    holder = data.get("delta") or data.get("response") or data
    if counts := dig(holder, "usage", "billed_units") or dig(holder, "meta", "billed_units"):
        draft.usage = usage.from_counts(counts, "input_tokens", "output_tokens")
    draft.finished |= bool(counts or holder.get("finish_reason"))
    content = dig(holder, "message", "content") or [data]
    draft.text += [p.get("text") for p in (content if isinstance(content, list) else [content])]


def _embeddings(draft: Draft, data: Json) -> None:
    draft.snapshot, draft.finished = data.get("model"), True
    draft.usage = usage.from_openai(data.get("usage") or {}, None, generates=False)


def _media(draft: Draft, data: Json) -> None:
    draft.text, draft.finished = [data.get("text")], True
    draft.usage = usage.from_openai(data.get("usage") or {}, None) or draft.usage


READERS: dict[str, Callable[[Draft, Json], None]] = {
    "chat": _chat,
    "responses": _responses,
    "messages": _messages,
    "gemini": _gemini,
    "converse": _converse,
    "ollama": _ollama,
    "cohere": _cohere,
    "embeddings": _embeddings,
    "media": _media,
    "free": _embeddings,
}
