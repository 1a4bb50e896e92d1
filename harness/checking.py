"""Making one task's recorded reads again, for real, in a trial that is never stored."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import httpx

from evalledger.harness.config import Config
from evalledger.harness.freshness import is_stale
from evalledger.harness.interrupts import interruptible
from evalledger.harness.sessions import copied
from evalledger.harness.trials import Job, Play
from evalledger.identity.loading import describe_error
from evalledger.ledger.errors import InputError
from evalledger.ledger.secret_shapes import STAND_IN
from evalledger.ledger.secrets import TrialSecrets, scrubber
from evalledger.ledger.steps import ToolCall
from evalledger.ledger.values import decode, dumps, encode
from evalledger.replay.answers import Comparer, answer_of
from evalledger.replay.breakage import InfrastructureError
from evalledger.replay.chores import drive, resolved
from evalledger.replay.context import Inside, Strand, TrialStopped, within
from evalledger.replay.http_calls import Request, Response, effect_of, request_of, result_of
from evalledger.replay.http_routing import located
from evalledger.replay.id_exchange import Unclear
from evalledger.replay.keys import ANY_STATE, CallKey
from evalledger.replay.live import Live, exchanged
from evalledger.replay.misses import spell_call
from evalledger.replay.network import Network
from evalledger.replay.patches import assign
from evalledger.replay.recordings import START, Entry, Recordings
from evalledger.replay.revive import CannotRevive, capture, revive
from evalledger.replay.session import Session
from evalledger.replay.staleness import ChangedAnswer

_STATE = "<trial.state>"


class Unchecked(Exception):
    """Why a read is not made."""


class Broke(Unchecked):
    """It should have been possible."""


def _refuse_write(tool: str) -> NoReturn:
    raise InputError(f"{tool} is now a write")


def _send(client: httpx.Client, request: Request) -> Response:
    headers = [(name.encode(), value.encode()) for name, value in request.headers.items()]
    got = client.request(request.method, request.url, headers=headers, content=request.body)
    return Response(got.status_code, got.headers.multi_items(), got.content)


class Check:
    """`distrust` says why a recorded request may not be sent, if it may not."""

    def __init__(
        self,
        config: Config,
        network: Network,
        job: Job,
        recordings: Recordings,
        client: Callable[[], httpx.Client],
        distrust: Callable[[str], str | None],
    ) -> None:
        self._toolbox, self._recordings = config.toolbox, recordings
        self._client, self._distrust = client, distrust
        start = partial(copied, job.task.state or {})
        self._session = Session(config.toolbox, network, TrialSecrets(scrubber()), start, 2**62)
        self._live = Live(self._session, config.agent.environment, _refuse_write, records=False)
        self._session.source = self._live
        self._play = Play(config, job, self._session, copied(job.task.input))
        self._comparer = Comparer(self._session.secrets)
        self.checked, self.broke = 0, False
        self.changed: list[ChangedAnswer] = []
        self.unchecked: Counter[str] = Counter()
        self.stale: set[str] = set()  # Tools whose version shows only once they are called.

    def _reads(self) -> Iterator[list[Entry]]:
        """For each distinct read before any write, the answers of the newest run that made it."""
        recordings, found, later = self._recordings, dict[CallKey, list[Entry]](), set[Any]()
        for entry in (e for tape in recordings.tapes for e in tape if e.after is None):
            if is_stale(entry.call, self._toolbox):
                continue
            if entry.history != START or entry.call.raced:
                later.add(entry.place)
                continue
            same = found.setdefault(entry.key, [])
            if not same or recordings.labels[same[0].tape][0] == recordings.labels[entry.tape][0]:
                same.append(entry)
        self.unchecked += Counter({"after a write": len(later)})
        newest: dict[str, str | None] = {}
        return (e for k, e in found.items() if newest.setdefault(k.tool, k.version) == k.version)

    @interruptible()
    def run(self) -> None:
        session, reads = self._session, list(self._reads())
        left = len(reads)
        try:
            if reads:
                drive(self._live.set_up())
                with self._play:
                    for entries in reads:
                        self._check(entries)
                        left -= 1
        except TrialStopped:
            pass
        finally:
            problem = drive(session.wind_up())
            session.close()
        if problem:
            raise problem
        if left:
            why = session.fatal or (session.broken and session.broken.cause) or session.failure
            self.broke = True
            self.unchecked[str(why or session.missed)] += left

    def _check(self, entries: list[Entry]) -> None:
        try:
            entries = self._in_this_state(entries)
            call = entries[0].call
            made = self._make(call, self._arguments(call))
            if call.protocol == "mcp" and made.version != call.version:
                is_newest = not self._recordings.labels[entries[0].tape][0]
                self.stale.update([call.name] * is_newest)
                raise Unchecked("stale by code")
            answer = answer_of(made)
            rules, first = self._recordings.rules(call), None
            for entry in {entry.answer: entry for entry in entries}.values():
                changes = self._comparer.changes(call.name, rules, answer_of(entry.call), answer)
                first = first or changes
                if not changes:
                    break
            else:
                spelt = spell_call(call.name, entries[0].matched)
                self.changed.append(ChangedAnswer(spelt, (first or [])[:10]))
            self.checked += 1
        except (CannotRevive, Unclear):
            self.unchecked["has an argument that cannot be made again"] += 1
        except Unchecked as reason:
            self.broke = self.broke or isinstance(reason, Broke)
            self.unchecked[str(reason)] += 1

    def _in_this_state(self, entries: list[Entry]) -> list[Entry]:
        """An earlier read may have changed the state, and this one may or may not expect that."""
        call, owned = entries[0].call, self._session.owned
        if call.switches:
            raise Unchecked("recorded with a global that the agent had set")
        if call.protocol or not (
            self._toolbox.may_touch_state(call.name) or _STATE in call.arguments.values()
        ):
            return entries
        for _ in range(2):
            states = owned.hash(owned.snapshot()), ANY_STATE
            if here := [entry for entry in entries if entry.call.state in states]:
                return here
            assign(owned.state, self._session.starting_state())
        raise Unchecked("recorded after the agent changed trial.state")

    def _arguments(self, call: ToolCall) -> dict[str, Any]:
        given = revive(decode(self._session.owned.reveal(encode(call.arguments))))
        to_live = self._comparer.ids.to_live
        arguments = {name: exchanged(v, call.name, to_live, name) for name, v in given.items()}
        if STAND_IN.search(dumps(arguments).decode()):
            raise Unchecked("needs a credential that is not here")
        return arguments

    def _make(self, call: ToolCall, arguments: dict[str, Any]) -> ToolCall:
        session = self._session
        if call.protocol == "mcp":
            return self._ask_server(call, arguments)
        make = self._request(call, arguments) if call.protocol else self._invoke(call, arguments)
        result, error = None, None
        with within(session, Inside()):
            try:
                result = make()
            except (httpx.HTTPError, httpx.InvalidURL, InfrastructureError) as raised:
                if call.protocol or isinstance(raised, InfrastructureError):
                    raise Broke(f"could not be made: {describe_error(raised)}") from None
                error = capture(raised)
            except Exception as raised:
                error = capture(raised)
        return ToolCall(call.name, None, decode(session.owned.dumps(result)), error)

    def _invoke(self, call: ToolCall, arguments: dict[str, Any]) -> Callable[[], Any]:
        if (tool := self._toolbox.tools.get(call.name)) is None:
            raise Unchecked("its tool is gone, or is made only in mid-trial")
        if tool.contexts:
            raise Unchecked("its tool takes a framework's context")
        state, trial = self._session.owned.state, self._play.trial
        named = (n for n, p in tool.signature.parameters.items() if p.kind is not p.VAR_KEYWORD)
        context = dict.fromkeys(named, trial)
        own = {name: state for name, value in call.arguments.items() if value == _STATE}
        return lambda: drive(resolved(tool.invoke(context | arguments | own)))

    def _request(self, call: ToolCall, arguments: dict[str, Any]) -> Callable[[], Any]:
        method = call.name.partition(" ")[0]
        # What a recording says of its own effect is not enough to send it.
        bare = ToolCall(call.name, arguments, effect=effect_of(method), protocol="http")
        if self._toolbox.rules_of_recorded(bare).effect != "read":
            raise Unchecked(f"a {method} that evalledger.toml does not declare a read")
        request = request_of(method, arguments)
        is_redirected = self._session.world.locate(request.url)[0]
        if not is_redirected and (why := self._distrust(call.arguments["url"])):
            raise Unchecked(why)
        strand, send = Strand(self._session, [], Inside()), partial(_send, self._client())
        return lambda: result_of(drive(located(strand, request, send)), method)

    def _ask_server(self, call: ToolCall, arguments: dict[str, Any]) -> ToolCall:
        steps = self._session.steps
        steps.clear()
        try:
            drive(resolved(self._play.trial.call(call.name, arguments)))
        except Exception as error:
            if not steps or isinstance(error, InfrastructureError):
                raise Broke(f"could not be made: {describe_error(error)}") from None
        made = steps[-1]
        assert isinstance(made, ToolCall)
        if made.source == "rejected":
            raise Unchecked("is to no tool of an MCP server that the agent declares")
        return made
