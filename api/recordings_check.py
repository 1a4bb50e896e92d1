"""`recordings check`."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from functools import cache, partial
from urllib.parse import urlsplit

import httpx
import msgspec

from evalledger.analysis.report import Stale
from evalledger.api.agents import AgentLike, hosts_of, network_of
from evalledger.api.code import as_list
from evalledger.api.progress import progress_bar
from evalledger.api.recordings import Suite, config_of, last_recorder, tasks_of
from evalledger.api.settings import Location, Project
from evalledger.api.shelves import folders
from evalledger.harness.checking import Check
from evalledger.harness.freshness import freshness
from evalledger.harness.trials import Job, trial_seed
from evalledger.ledger.errors import InputError
from evalledger.ledger.secrets import scrub_text, scrubber
from evalledger.ledger.steps import ToolCall
from evalledger.ledger.tasks import is_scrubbed
from evalledger.ledger.values import dumps
from evalledger.replay.context import guarded
from evalledger.replay.declarations import is_route
from evalledger.replay.http_calls import port_of
from evalledger.replay.library import Aged, aged_by_task, available, by_task, indexed
from evalledger.replay.network import Network

_TIMEOUT_S = 30


class Checked(msgspec.Struct, frozen=True, kw_only=True):
    tasks: int
    checked: int  # Distinct reads that were made and compared.
    changed_answers: list[Stale]
    stale: dict[str, list[str]]  # What changed since it was recorded, and in which tasks.
    unchecked: dict[str, int]  # Reads, by the reason.
    broke: bool  # A service or the environment could not be reached.


def _hosts_asked(tapes: Iterable[Aged]) -> set[str]:
    return {
        urlsplit(step.arguments["url"]).netloc
        for tape in tapes
        for step in tape.transcript.steps
        if isinstance(step, ToolCall) and step.protocol == "http"
    }


def _distrust(recorded: set[str], named: Network, url: str) -> str | None:
    """Whoever can edit a folder must not choose where this machine's credentials are sent."""
    parts = urlsplit(url)
    if parts.netloc in recorded or named.allows(parts.hostname or "", port_of(parts)):
        return None
    host = parts.netloc.rpartition("@")[2]
    return f"only a folder names its host: if that is yours, pass --host {host}"


def _named_hosts(project: Project, hosts: list[str]) -> Network:
    routes = [route.split()[-1] for route in project.settings.tools if is_route(route)]
    declared = [host.partition("/")[0] for host in hosts_of(routes)]
    return Network(allow=[*hosts_of(hosts), *(host for host in declared if host.strip("*"))])


def recordings_check(
    agent: AgentLike | None = None,
    suite: Suite = None,
    *,
    hosts: str | Sequence[str] = (),
    progress: bool = False,
    ledger: Location = None,
) -> Checked:
    """Make for real the reads that replay serves before any write, and compare their answers.

    It makes no write, and stores nothing. A request to a host that only an imported folder names
    is sent only if the host is among `hosts`, or in a route in evalledger.toml.
    """
    project = Project()
    changed, stale, unchecked = list[Stale](), dict[str, list[str]](), Counter[str]()
    checked, broke, named = 0, False, _named_hosts(project, as_list(hosts))
    with project.open(ledger) as store, ExitStack() as stack:
        run, imported = last_recorder(store), folders(store)
        tasks, config = tasks_of(store, project, suite, run), config_of(store, project, agent, run)
        tasks = {name: found for name, found in tasks.items() if not is_scrubbed(found.task)}
        toolbox, environment = config.toolbox, config.environment_version
        if not (held := by_task(available(store, (t.pinned for t in tasks.values())))):
            raise InputError(
                "These tasks have no recording to check. Make one with `evalledger run --tools "
                "record`, or `evalledger recordings import`."
            )
        client = cache(lambda: stack.enter_context(httpx.Client(timeout=_TIMEOUT_S)))
        stack.callback(config.settle)
        stack.enter_context(guarded())
        advance = stack.enter_context(progress_bar(progress, "checking", len(held)))
        names = [name for name in tasks if name in held]
        read = aged_by_task(store, [held[name] for name in names])
        for (task, pinned), tapes in zip((tasks[name] for name in names), read, strict=True):
            own = (t for t, s in zip(tapes, held[task.id], strict=True) if s.run not in imported)
            stored = scrubber().scrub(dumps(task))
            check = Check(
                config,
                network_of(project),
                Job(task, pinned, 0, trial_seed(project.settings.run.seed, task.id, 0)),
                indexed(tapes, toolbox.rules_of_recorded, environment, stored),
                client,
                partial(_distrust, _hosts_asked(own), named),
            )
            check.run()
            for name in [*freshness(tapes, config).wanting, *sorted(check.stale)]:
                stale.setdefault(name, []).append(task.id)
            changed += [
                Stale(task_id=task.id, call=c.call, changes=c.changes) for c in check.changed
            ]
            checked, broke = checked + check.checked, broke or check.broke
            unchecked.update(check.unchecked)
            advance(1)
    return Checked(
        tasks=len(held),
        checked=checked,
        changed_answers=changed,
        stale=stale,
        unchecked={scrub_text(why): reads for why, reads in unchecked.most_common()},
        broke=broke,
    )
