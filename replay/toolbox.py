"""The tools of one run, each with its declarations and its version."""

from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from evalledger.identity.fingerprint import Fingerprint
from evalledger.identity.reads import current_watcher
from evalledger.ledger.definitions import Definition, Part, ToolSchema
from evalledger.ledger.errors import InputError
from evalledger.ledger.steps import Effect, Protocol, ToolCall
from evalledger.ledger.values import value_hash
from evalledger.replay.declarations import NOTHING, Declarations
from evalledger.replay.switches import Switches
from evalledger.replay.tools import Tool, tool_of

if TYPE_CHECKING:
    from evalledger.replay.calls import Callee

TRIALS_OWN = frozenset({"state", "workdir"})


class Rules(NamedTuple):
    effect: Effect
    ignore: list[str]
    volatile: list[str]
    version: str | None
    protocol: Protocol | None = None
    is_late: bool = False  # It was made in mid-trial, so it may hold the trial itself.


class Toolbox:
    def __init__(self, declared: Declarations) -> None:
        self.tools: dict[str, Tool] = {}
        self.rules: dict[str, Rules] = {}
        self.schemas: list[ToolSchema] = []
        self.parts: dict[str, Part] = {}  # For the config hash.
        self._declared = declared
        self._fingerprints: dict[str, Fingerprint] = {}
        self.switches: dict[str, Switches] = {}
        self._late: WeakKeyDictionary[Tool, Rules] = WeakKeyDictionary()
        self._lock = Lock()

    @property
    def declared_hash(self) -> str:
        own = {name: [rules.effect, rules.ignore] for name, rules in self.rules.items()}
        return value_hash([own, self._declared.hash])

    def _effect(self, tool: Tool) -> Effect:
        return self._declared.by_name.get(tool.name, NOTHING).effect or tool.effect

    def is_recorded(self, function: Any) -> bool:
        """Local tools run for real, so their code is the agent's own."""
        tool = tool_of(function)
        return tool is not None and tool.wrapper is function and self._effect(tool) != "local"

    def _inspect(
        self, tool: Tool, is_late: bool = False
    ) -> tuple[Rules, ToolSchema, Definition, Fingerprint]:
        own = Rules(tool.effect, tool.ignore, tool.volatile, None, None, is_late)
        rules = self._as_declared(tool.name, own, {})
        tool.check(rules.effect, rules.ignore)
        schema = tool.schema()
        code = Fingerprint(
            tool,
            settings={"parameters": schema.parameters},
            files=tool.files,
            outside=tool.outside,
            kind="late tool" if is_late else "tool",
        )
        definition = code.definition()
        return (
            self._as_declared(tool.name, own._replace(version=definition.hash), {}),
            schema,
            definition,
            code,
        )

    def _as_declared(self, name: str, own: Rules, arguments: dict[str, Any]) -> Rules:
        if own.protocol == "http":
            declared = self._declared.of_route(name.partition(" ")[0], arguments["url"])
        else:
            declared = self._declared.by_name.get(name, NOTHING)
        return Rules(
            declared.effect or own.effect,
            own.ignore if declared.ignore is None else declared.ignore,
            own.volatile if declared.volatile is None else declared.volatile,
            self._declared.version(declared, own.version),
            own.protocol,
            own.is_late,
        )

    def rules_of_recorded(self, call: ToolCall) -> Rules:
        """Today's declarations for a stored call. The version is not to be relied on."""
        if call.protocol is None and call.name in self.rules:
            return self.rules[call.name]
        ignore = [] if call.protocol else call.ignore
        own = Rules(call.own_effect or call.effect or "write", ignore, [], None, call.protocol)
        return self._as_declared(call.name, own, call.arguments)

    def add(self, tool: Tool) -> None:
        if self.tools.setdefault(tool.name, tool) is not tool:
            raise InputError(f"Two tools are named {tool.name}. Give one a name= of its own.")
        if tool.name in self.rules:
            return
        self.rules[tool.name], schema, definition, code = self._inspect(tool)
        self.schemas.append(schema)
        self._fingerprints[tool.name] = code
        description = Part(value_hash(schema.description), schema.description)
        for label, part in {"description": description, **definition.parts}.items():
            self.parts[f"tool {tool.name}: {label}"] = part

    def may_touch_state(self, name: str) -> bool:
        """Whether a tool's code shows a way to `trial.state` or `trial.workdir`."""
        if name not in self.tools:
            return False
        code = self._fingerprints[name]
        return not TRIALS_OWN.isdisjoint(code.attributes) and (
            "current_trial" in code.named or self.tools[name].takes_trial
        )

    def watch_switches(self, agent: Fingerprint) -> None:
        recorded = {n: c for n, c in self._fingerprints.items() if self.rules[n].effect != "local"}
        set_by_tools = set[str]().union(*(code.assigned for code in recorded.values()))
        self.switches = {n: Switches(code, agent, set_by_tools) for n, code in recorded.items()}

    def rules_for(self, tool: "Callee", arguments: dict[str, Any]) -> Rules:
        if self.tools.get(tool.name) is tool:
            return self.rules[tool.name]
        if not isinstance(tool, Tool):
            own = Rules(tool.effect, [], [], tool.version, tool.protocol)
            return self._as_declared(tool.name, own, arguments)
        with self._lock:  # It was made in mid-trial, by code that the config hash covers.
            if tool not in self._late:
                token = current_watcher.set(None)
                try:
                    self._late[tool] = self._inspect(tool, is_late=True)[0]
                finally:
                    current_watcher.reset(token)
            return self._late[tool]

    def settle(self) -> None:
        for code in self._fingerprints.values():
            code.settle()
