"""The steps of a trace. Each model span repeats the conversation so far, which is kept once."""

from collections import Counter
from itertools import chain
from typing import Any

from msgspec.structs import replace

from evalledger.ledger.formats.span_content import call_id_of, model_call_of, tool_call_of
from evalledger.ledger.formats.spans import Span
from evalledger.ledger.formats.turns import ANSWER_ROLES, Call, Turn, arguments_of, transcript_of
from evalledger.ledger.steps import Message, Step, ToolCall
from evalledger.ledger.values import dumps

_Key = tuple[str, bytes]


def _key(step: Step) -> _Key:
    if isinstance(step, ToolCall):
        given = step.arguments
        return step.name, dumps(sorted(given.items(), key=str) if type(given) is dict else given)
    assert isinstance(step, Message)
    return f"{step.role}:", dumps(step.content)


def _is_asked(given: Any, asked: Any) -> bool:
    if isinstance(given, list) and isinstance(asked, dict):  # Values, without their names.
        return all(value in given for value in asked.values())
    return bool(given == asked)


class TraceSteps:
    """Give it the model and tool spans in order of time. A call that a model asked for is filled
    in from its tool span; with no span, it takes its result from a later model span's input."""

    def __init__(self, has_tool_spans: bool) -> None:
        self._has_tool_spans = has_tool_spans
        self.steps: list[Step] = []
        self._seen: Counter[_Key] = Counter()
        self._asked: dict[int, Call] = {}  # By place: those that no tool span has claimed.
        self._by_id: dict[str, int] = {}  # The places of calls.
        self._by_key: dict[tuple[_Key, int], int] = {}

    def _fill(self, place: int | None, result: Any, error: Any) -> None:
        call = None if place is None else self.steps[place]
        if place is not None and isinstance(call, ToolCall) and call.source == "unanswered":
            self.steps[place] = replace(call, result=result, error=error, source="live")

    def hear(self, inputs: list[Turn], within_tool: bool = False) -> None:
        for turn in inputs:
            if turn.role in ANSWER_ROLES:
                result = None if turn.error else turn.content
                self._fill(self._by_id.get(str(turn.call_id)), result, turn.error)
        here: Counter[_Key] = Counter()
        for step in transcript_of(inputs).steps:
            if isinstance(step, Message) and (within_tool or step.role in ANSWER_ROLES):
                continue
            here[key := _key(step)] += 1
            if here[key] > self._seen[key]:
                self._seen[key] += 1
                # Beside tool spans, a call that is only in the history was an earlier trace's.
                if not (isinstance(step, ToolCall) and self._has_tool_spans):
                    self.steps.append(step)
            elif isinstance(step, ToolCall) and step.source == "live":
                self._fill(self._by_key.get((key, here[key])), step.result, step.error)

    def say(self, outputs: list[Turn], within_tool: bool = False) -> None:
        for turn in outputs:
            if turn.role in ANSWER_ROLES:
                self._fill(self._by_id.get(str(turn.call_id)), turn.content, turn.error)
            elif turn.content and not within_tool:
                self.steps.append(message := Message("assistant", turn.content))
                self._seen[_key(message)] += 1
            for call in turn.calls:
                step = ToolCall(call.name, arguments_of(call.arguments), source="unanswered")
                place, key = len(self.steps), _key(step)
                self._seen[key] += 1
                self._asked[place], self._by_key[key, self._seen[key]] = call, place
                if call.id:
                    self._by_id[str(call.id)] = place
                self.steps.append(step)

    def model(self, span: Span, inputs: list[Turn], outputs: list[Turn], within_tool: bool) -> None:
        self.hear(inputs, within_tool)
        self.steps.append(model_call_of(span, within_tool))
        self.say(outputs, within_tool)

    def _place_of(self, call: ToolCall, call_id: Any) -> int:
        """Where a model asked for it: by its id, its arguments or its name. Or else the end."""
        if (place := self._by_id.get(str(call_id), -1)) in self._asked:
            return place
        named = {p: asked for p, asked in self._asked.items() if asked.name == call.name}
        same = (p for p, c in named.items() if _is_asked(call.arguments, arguments_of(c.arguments)))
        return next(chain(same, named), len(self.steps))

    def tool(self, span: Span) -> None:
        call, call_id = tool_call_of(span), call_id_of(span)
        place = self._place_of(call, call_id)
        asked = self._asked.pop(place, None)
        if call.arguments is None or (asked and not isinstance(call.arguments, dict)):
            # A span may have a function's raw input, where the model named its arguments.
            call = replace(call, arguments=arguments_of(asked.arguments) if asked else {})
        self.steps[place : place + 1] = [call]
        if call_id:
            self._by_id[str(call_id)] = place
