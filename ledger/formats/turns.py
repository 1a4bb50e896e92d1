"""A conversation in no format's own terms, and its steps, with each call paired to its result."""

import ast
import json
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from msgspec.structs import replace

from evalledger.ledger.formats.json_text import Refused, parse_json
from evalledger.ledger.steps import Message, ModelCall, Step, ToolCall, ToolError, Transcript

ANSWER_ROLES = ("tool", "function")


class Call(NamedTuple):
    id: Any
    name: str
    arguments: Any


@dataclass(slots=True)
class Turn:
    role: str
    content: Any = None
    calls: list[Call] = field(default_factory=list)
    call_id: Any = None  # Of the call that a tool's turn answers.
    error: ToolError | None = None
    model_call: ModelCall | None = None  # The one that made an assistant's turn.


def _python_literal(text: str) -> Any:
    with warnings.catch_warnings(action="ignore"):  # A stray backslash is a SyntaxWarning.
        try:
            return ast.literal_eval(text.strip())
        except (ValueError, SyntaxError, TypeError, OverflowError, MemoryError, RecursionError):
            return None


def arguments_of(given: Any) -> Any:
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


def tool_error(message: Any, kind: Any = None) -> ToolError:
    return ToolError(kind if isinstance(kind, str) else "ToolError", message)


def _unique(ids: list[Any]) -> dict[str, int]:
    """The place of each id that is present and occurs once."""
    counts = Counter(id_ for id_ in ids if id_ and isinstance(id_, str))
    return {
        id_: place for place, id_ in enumerate(ids) if isinstance(id_, str) and counts[id_] == 1
    }


def _is_plain_answer(turn: Turn, call: Call) -> bool:
    """The usual case, which needs no search."""
    return turn.role in ANSWER_ROLES and type(call.id) is str and turn.call_id == call.id


def _said(turn: Turn) -> Message:
    return Message(turn.role, turn.content or "")


class _Steps:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._waiting: dict[str, int] = {}  # Where the unanswered calls of earlier turns stand.

    def _answer(self, place: int, answer: Turn) -> None:
        call = self.steps[place]
        result = None if answer.error else answer.content
        self.steps[place] = replace(call, result=result, error=answer.error, source="live")

    def add(self, calls: list[Call], rest: list[Turn]) -> None:
        """The calls of one assistant turn, then what is said before the next."""
        first = len(self.steps)
        self.steps += [
            ToolCall(c.name, arguments_of(c.arguments), source="unanswered") for c in calls
        ]
        if len(calls) == len(rest) == 1 and _is_plain_answer(rest[0], calls[0]):
            self._waiting.pop(calls[0].id, None)
            self._answer(first, rest[0])
        elif calls or any(turn.role in ANSWER_ROLES for turn in rest):
            self.steps += map(_said, self._match(first, calls, rest))
        else:
            self.steps += map(_said, rest)

    def _match(self, first: int, calls: list[Call], rest: list[Turn]) -> Iterable[Turn]:
        """A call takes its answer by id where that is beyond doubt, and else by position. Returns
        the turns that answer none."""
        ids = _unique([call.id for call in calls])
        self._waiting |= {id_: first + place for id_, place in ids.items()}
        answers = {n: turn for n, turn in enumerate(rest) if turn.role in ANSWER_ROLES}
        unused = dict(enumerate(rest))
        places = dict.fromkeys(range(first, len(self.steps)))
        numbers = list(answers)
        for id_, n in _unique([answer.call_id for answer in answers.values()]).items():
            if id_ in self._waiting and (id_ in ids or all(c.id != id_ for c in calls)):
                places.pop(place := self._waiting.pop(id_), None)
                self._answer(place, unused.pop(numbers[n]))
        left = [n for n in answers if n in unused]
        if len(left) < len(answers) and len(ids) == len(calls):
            # Ids are kept well here, so a result with another id is not for one of these calls.
            left = [n for n in left if answers[n].call_id in (None, "", *ids)]
        for place, n in zip(places, left, strict=False):
            self._answer(place, unused.pop(n))
            if isinstance(id_ := calls[place - first].id, str):
                self._waiting.pop(id_, None)
        return unused.values()


def transcript_of(turns: Iterable[Turn], **fields: Any) -> Transcript:
    """Its output is the assistant's last text. A result that answers no call stays a message."""
    made, output = _Steps(), None
    calls: list[Call] = []
    rest: list[Turn] = []
    for turn in turns:
        if turn.role != "assistant":
            rest.append(turn)
            continue
        made.add(calls, rest)
        calls, rest = turn.calls, []
        if turn.model_call:
            made.steps.append(turn.model_call)
        if turn.content:
            made.steps.append(Message("assistant", output := turn.content))
    made.add(calls, rest)
    return Transcript(steps=made.steps, output=output, **fields)


def opening(transcript: Transcript) -> Any:
    """The user's first message."""
    said = (s.content for s in transcript.steps if type(s) is Message and s.role == "user")
    return next(filter(None, said), None)
