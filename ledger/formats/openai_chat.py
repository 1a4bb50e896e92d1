"""OpenAI chat messages as the steps of a transcript."""

import ast
import json
import warnings
from collections import Counter
from typing import Any

from evalledger.ledger.formats.json_text import Refused, parse_json
from evalledger.ledger.formats.rows import Row, shown
from evalledger.ledger.steps import Message, Step, ToolCall, Transcript

_Object = dict[str, Any]
_ANSWER_ROLES = ("tool", "function")
_ROLES = ("system", "developer", "user", "assistant", *_ANSWER_ROLES)


def _python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # A stray backslash is a SyntaxWarning.
        try:
            return ast.literal_eval(text.strip())
        except (ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError):
            return None


def _arguments(given: Any) -> Any:
    """Names mapped to values, or the text as it came where it does not parse as that."""
    if not isinstance(given, str):
        return {} if given is None else given
    try:
        parsed = parse_json(given)
    except json.JSONDecodeError:
        parsed = _python_literal(given)
    except Refused:
        return given
    return parsed if isinstance(parsed, dict) else given


def _content(message: _Object) -> Any:
    """Text where the message is only text, even in parts; else its content as it came."""
    content = message.get("content") or message.get("refusal")
    if isinstance(content, list):
        texts = [part.get("text") if isinstance(part, dict) else None for part in content]
        if all(isinstance(text, str) for text in texts):
            return "".join(map(str, texts))
    return content


def _calls(row: Row, number: int, message: _Object) -> list[_Object]:
    """The calls of a message, each with `id`, `name` and `arguments`."""
    legacy = message.get("function_call")
    given = message.get("tool_calls") or ([{"function": legacy}] if legacy else [])
    calls = []
    for call in given if isinstance(given, list) else [None]:
        match call:
            case {"function": {"name": str()} as function, **others}:
                calls.append({**function, "id": others.get("id")})
            case _:
                raise row.error(
                    f"Message {number} has a tool call with no `function.name`. "
                    "Give `tool_calls` as a list of OpenAI tool calls."
                )
    return calls


def _unique(ids: list[Any]) -> dict[str, int]:
    """The place of each id that is present and occurs once."""
    counts = Counter(id_ for id_ in ids if id_ and isinstance(id_, str))
    return {
        id_: place for place, id_ in enumerate(ids) if isinstance(id_, str) and counts[id_] == 1
    }


def _pair(calls: list[_Object], answers: list[_Object]) -> dict[int, int]:
    """The answer of each call that has one: by id where that is beyond doubt, else by position."""
    answer_ids = _unique([answer.get("tool_call_id") for answer in answers])
    call_ids = _unique([call["id"] for call in calls])
    pairs = {place: answer_ids[id_] for id_, place in call_ids.items() if id_ in answer_ids}
    other_calls = sorted(set(range(len(calls))) - set(pairs))
    other_answers = sorted(set(range(len(answers))) - set(pairs.values()))
    return pairs | dict(zip(other_calls, other_answers, strict=False))


def _turn(calls: list[_Object], rest: list[_Object]) -> list[Step]:
    """The calls of one assistant message, then what else is said before the next one."""
    places = [place for place, message in enumerate(rest) if message["role"] in _ANSWER_ROLES]
    pairs = _pair(calls, [rest[place] for place in places]) if calls else {}
    steps: list[Step] = []
    for place, call in enumerate(calls):
        name, arguments = call["name"], _arguments(call.get("arguments"))
        if place in pairs:
            steps.append(ToolCall(name, arguments, rest[places[pairs[place]]].get("content")))
        else:
            steps.append(ToolCall(name, arguments, source="unanswered"))
    used = {places[answer] for answer in pairs.values()}
    others = (message for place, message in enumerate(rest) if place not in used)
    return steps + [Message(message["role"], _content(message) or "") for message in others]


def read_transcript(row: Row, field: str) -> Transcript:
    """The chat messages in `field`. A tool result that answers no call is kept as a message."""
    if not isinstance(messages := row.fields.get(field), list):
        raise row.error(f"`{field}` is not a list. Give it the trial's chat messages.")
    steps: list[Step] = []
    calls: list[_Object] = []
    rest: list[_Object] = []
    output = None
    for number, message in enumerate(messages, 1):
        given = message.get("role") if isinstance(message, dict) else None
        if (role := str(given).strip().lower()) not in _ROLES:
            raise row.error(
                f"Message {number} of `{field}` has the `role` {shown(given)}. "
                f"Give it one of {', '.join(_ROLES)}."
            )
        if role != "assistant":
            rest.append({**message, "role": role})
            continue
        steps += _turn(calls, rest)
        calls, rest = _calls(row, number, message), []
        if content := _content(message):
            steps.append(Message("assistant", content))
            output = content
    return Transcript(steps=steps + _turn(calls, rest), output=output)
