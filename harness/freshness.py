"""Which recordings today's code has made stale."""

from collections.abc import Iterable
from typing import NamedTuple

from evalledger.harness.config import Config
from evalledger.ledger.steps import ToolCall, Transcript
from evalledger.replay.library import Aged
from evalledger.replay.toolbox import Toolbox

ENVIRONMENT = "the environment"


class Freshness(NamedTuple):
    """Of one task's recordings."""

    stale: list[bool]  # By tape: whether any of it is no longer served.
    wanting: list[str]  # What changed, and has not been recorded since.


def is_stale(call: ToolCall, toolbox: Toolbox) -> bool:
    """The version of a tool that exists only in mid-trial, such as a server's, is not known."""
    is_known = call.protocol == "http" or (call.protocol is None and call.name in toolbox.rules)
    if not is_known or call.source == "rejected":
        return False
    rules = toolbox.rules_of_recorded(call)
    return "local" not in (rules.effect, call.effect) and rules.version != call.version


def _parts(transcript: Transcript, config: Config) -> dict[str, bool]:
    """Whether each thing that a tape depends on is stale."""
    if transcript.environment != config.environment_version:
        return {ENVIRONMENT: True}
    calls = (s for s in transcript.steps if isinstance(s, ToolCall) and s.source != "rejected")
    parts = {ENVIRONMENT: False} | {call.name: is_stale(call, config.toolbox) for call in calls}
    for name, catalog in transcript.catalogs.items():
        if versions := {server.version for server in config.agent.servers if server.name == name}:
            parts[f"MCP server {name}"] = catalog.version not in versions
    return parts


def freshness(tapes: Iterable[Aged], config: Config) -> Freshness:
    """Nothing is ever removed, so only the newest tape of each trial index can be wanting."""
    stale, fresh, indexes, wanting = [], set[str](), set[int](), set[str]()
    for _, index, transcript in tapes:
        parts = _parts(transcript, config)
        changed = {name for name, has_changed in parts.items() if has_changed}
        stale.append(bool(changed))
        fresh |= parts.keys() - changed
        if index not in indexes:
            indexes.add(index)
            wanting |= changed
    return Freshness(stale, sorted(wanting - fresh))
