"""Built-in graders of a trial's outcome."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from evalledger.graders.grader import Grader, Verdict
from evalledger.graders.trajectory import CannotGrade, Trajectory
from evalledger.ledger.diffs import ABSENT, Path, differences, spell, spell_path

_SECTIONS = ("state", "output", "fields")
_SHOWN = 10


def _expected(t: Trajectory, section: str) -> Any:
    """`expected[section]` where `expected` has sections, and otherwise the whole of it."""
    expected = t.task.expected
    if expected is None:
        raise CannotGrade(f"Task {t.task.id} has no expected result.")
    if isinstance(expected, dict) and expected and set(expected) <= set(_SECTIONS):
        return expected.get(section, ABSENT)
    return expected


def _only_what_is_named(actual: Any, expected: Any) -> Any:
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {k: _only_what_is_named(actual[k], v) for k, v in expected.items() if k in actual}
    return actual


def _without(value: Any, pattern: Sequence[str]) -> Any:
    if isinstance(value, list | tuple):
        rest = pattern[1:] if pattern[0] == "*" and pattern[1:] else pattern
        return [_without(item, rest) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key: _without(item, pattern[1:]) if pattern[0] in ("*", str(key)) else item
        for key, item in value.items()
        if pattern[1:] or pattern[0] not in ("*", str(key))
    }


def _verdict(mismatches: list[tuple[Path, Any, Any]]) -> Verdict:
    lines = [
        f"{spell_path(path)}: expected {spell(expected)}, found {spell(actual)}"
        for path, expected, actual in mismatches[:_SHOWN]
    ]
    if len(mismatches) > _SHOWN:
        lines.append(f"and {len(mismatches) - _SHOWN} more differences")
    return Verdict(passed=not mismatches, reason="\n".join(lines) or None)


def state_matches(*, partial: bool = False, ignore: Sequence[str] = ()) -> Grader:
    """The final state equals the expected one. `partial` compares only the keys that are expected;
    `ignore` lists dotted paths, in which `*` is any key."""
    patterns = [path.split(".") for path in ([ignore] if isinstance(ignore, str) else ignore)]

    def state_matches(t: Trajectory) -> Verdict:
        expected = _expected(t, "state")
        if expected is ABSENT:
            return Verdict.not_applicable("The task expects no state.")
        actual = _only_what_is_named(t.final_state, expected) if partial else t.final_state
        for pattern in patterns:
            expected, actual = _without(expected, pattern), _without(actual, pattern)
        return _verdict(list(differences(expected, actual)))

    return Grader(state_matches)


def _text(value: Any) -> str:
    return (
        value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
    ).strip()


def output_matches(*, contains: bool = False, ignore_case: bool = False) -> Grader:
    """The output equals the expected one, or contains it; outer white space does not count."""

    def output_matches(t: Trajectory) -> Verdict:
        expected, actual = _expected(t, "output"), t.output
        if expected is ABSENT:
            return Verdict.not_applicable("The task expects no output.")
        if not contains and not isinstance(expected, str) and not isinstance(actual, str):
            return _verdict(list(differences(expected, actual, ("output",))))
        wanted, given = _text(expected), "" if actual is None else _text(actual)
        if ignore_case:
            wanted, given = wanted.casefold(), given.casefold()
        matches = wanted in given if contains else wanted == given
        return _verdict([] if matches else [(("output",), expected, actual)])

    return Grader(output_matches)


def _field(data: Any, path: str) -> Any:
    if isinstance(data, dict) and path in data:
        return data[path]
    for key in path.split("."):
        if isinstance(data, list | tuple) and key.isdecimal() and int(key) < len(data):
            data = data[int(key)]
        else:
            data = data.get(key, ABSENT) if isinstance(data, dict) else ABSENT
    return data


def json_fields_match(*fields: str) -> Grader:
    """The output is JSON, in a code fence or not, whose fields have their expected values. Without
    `fields`, which are dotted paths, every expected field is checked."""

    def json_fields_match(t: Trajectory) -> Verdict:
        expected, actual = _expected(t, "fields"), t.output
        if expected is ABSENT:
            return Verdict.not_applicable("The task expects no fields.")
        wanted = {name: _field(expected, name) for name in fields} if fields else expected
        if not isinstance(wanted, dict) or not wanted or any(v is ABSENT for v in wanted.values()):
            raise CannotGrade(f"Task {t.task.id} does not give the expected value of each field.")
        if isinstance(actual, str):
            fenced = re.fullmatch(r"```\w*\s(.*)```", actual.strip(), re.DOTALL)
            try:
                actual = json.loads(fenced[1] if fenced else actual)
            except ValueError as error:
                return Verdict(passed=False, reason=f"The output is not JSON: {error}")
        found = {name: _field(actual, name) for name in wanted}
        return _verdict(list(differences(wanted, _only_what_is_named(found, wanted))))

    return Grader(json_fields_match)


def valid_tool_arguments(schemas: Mapping[str, Mapping[str, Any]] | None = None) -> Grader:
    """Every call names a real tool and fits its JSON Schema: the one in `schemas`, or else the one
    stored with the run."""

    def valid_tool_arguments(t: Trajectory) -> Verdict:
        from jsonschema.validators import Draft202012Validator, validator_for
        from referencing import Registry

        known = {name: tool.parameters for name, tool in t.tools.items()} | dict(schemas or {})
        unchecked = None
        for call in t.tool_calls:
            if call.source == "rejected" and call.error:
                return Verdict(passed=False, reason=str(call.error.message))
            if not isinstance(call.arguments, dict):
                return Verdict(passed=False, reason=f"The arguments of {call.name} are no object.")
            if call.name not in known:
                if schemas and call.effect is None:
                    return Verdict(passed=False, reason=f"There is no tool named {call.name}.")
                if call.protocol != "mcp":  # Which would be a resource or a prompt.
                    unchecked = call.name
                continue
            schema = known[call.name]
            # An empty registry: a `$ref` is never fetched.
            validator = validator_for(schema, Draft202012Validator)(schema, registry=Registry())
            for error in validator.iter_errors(_as_json(call.arguments)):
                place = spell_path((call.name, *error.absolute_path))
                return Verdict(passed=False, reason=f"{place}: {error.message}")
        if unchecked:
            raise CannotGrade(f"The schema of {unchecked} is unknown. Pass it in `schemas`.")
        return Verdict(passed=True)

    return Grader(valid_tool_arguments)


def _as_json(value: Any) -> Any:
    return json.loads(json.dumps(msgspec.to_builtins(value, str_keys=True, enc_hook=str)))
