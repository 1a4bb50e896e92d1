"""`command_agent`: an agent in any language, run as a process of its own for each trial."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from evalledger.harness.agents import Agent, Tools, Trial, agent, as_json
from evalledger.harness.processes import STDOUT_LIMIT, Ended, run_process
from evalledger.harness.sandbox import Sandbox, SandboxFailed, find_bwrap
from evalledger.identity.places import project_root
from evalledger.identity.programs import Program, callers_folder, texts_of, words_of
from evalledger.identity.settings import portable
from evalledger.ledger.definitions import Part
from evalledger.ledger.errors import InputError
from evalledger.ledger.secrets import hold_secrets
from evalledger.ledger.values import value_hash
from evalledger.models.calling import TIMEOUT_S
from evalledger.replay.context import Inside, within
from evalledger.replay.model_capture import hanging
from evalledger.replay.spelling import parse
from evalledger.replay.tools import names

if TYPE_CHECKING:
    from evalledger.harness.endpoint import Endpoint

_INHERITED = "PATH", "LANG", "LC_ALL", "TZ"
_NO_KEY = "none"


class Command:
    """No dataclass: a config hash would look inside one, and find this checkout's paths."""

    def __init__(
        self,
        words: list[str],
        services: dict[str, str],
        variables: dict[str, str],
        time_limit_s: float,
        files: list[str],
    ) -> None:
        self.words, self.services, self.variables = words, services, variables
        self.time_limit_s, self.files, self.home = time_limit_s, files, callers_folder()

    def __call__(self, trial: Trial) -> Any:
        raise InputError("A command agent cannot be called by another agent. Run it by itself.")


class Launch:
    """A command, with its code as it is at the start of a run."""

    def __init__(self, command: Command, is_sandboxed: bool, outside: Sequence[str]) -> None:
        self._command, self._is_sandboxed, home = command, is_sandboxed, command.home
        if is_sandboxed:
            find_bwrap()
        self.program = Program(
            command.words,
            home,
            project_root(home),
            command.variables,
            command.files,
            with_data=True,
            outside=names(outside),
        )
        settings = {name: portable(url) for name, url in command.services.items()}
        self.parts = self.program.parts | {
            "services": Part(value_hash(settings), " ".join(sorted(settings.values()))),
            "time limit": Part(value_hash(command.time_limit_s), f"{command.time_limit_s:g} s"),
        }
        self._words = [str(home / w) if os.path.isfile(home / w) else w for w in command.words]
        files = self.program.files
        linked = [Path(w) for w in self._words if os.path.isabs(w) and Path(w).resolve() in files]
        packages = {path.with_name("node_modules") for path in files if path.name == "package.json"}
        self.readable = [*files, *linked, *filter(Path.is_dir, packages)]

    def _variables(self, endpoint: "Endpoint", folder: str, allowed: Sequence[str]) -> Any:
        command, url = self._command, endpoint.url
        variables = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        variables |= {"HOME": folder, "OPENAI_API_KEY": _NO_KEY, "ANTHROPIC_API_KEY": _NO_KEY}
        if self.program.modules:
            variables["PYTHONPATH"] = os.pathsep.join(map(str, self.program.searched))
        if not self._is_sandboxed:
            direct = [f"127.0.0.1:{endpoint.port}", *(host.lstrip("*") or "*" for host in allowed)]
            proxies = dict.fromkeys(("http_proxy", "https_proxy"), endpoint.proxy_url)
            proxies["no_proxy"] = ",".join(direct)
            variables |= proxies | {name.upper(): value for name, value in proxies.items()}
            variables["NODE_USE_ENV_PROXY"] = "1"
        return {
            **variables,
            "EVALLEDGER_ENDPOINT": url,
            "EVALLEDGER_MCP_URL": f"{url}/mcp",
            "EVALLEDGER_TOOLS_URL": f"{url}/tools",
            "OPENAI_BASE_URL": f"{url}/openai/v1",
            "ANTHROPIC_BASE_URL": f"{url}/anthropic",
            **{name: f"{url}/services/{name}" for name in command.services},
            **command.variables,
        }

    def _run(self, trial: Trial) -> tuple[Ended, bool]:
        """With whether it passed its time limit."""
        from evalledger.harness.endpoint import Endpoint

        session, task = trial._session, {"task_id": trial.task_id, "index": trial.index}
        task |= {"seed": trial.seed, "input": trial.input, "prompt": trial._agent.prompt}
        endpoint = session.own(Endpoint)
        endpoint.services, endpoint.is_a_proxy = self._command.services, not self._is_sandboxed
        limit_s, is_late = self._command.time_limit_s, False
        long_s = min(limit_s / 2, TIMEOUT_S)

        def stopped() -> bool:
            nonlocal is_late
            is_late = session.own_seconds() > limit_s
            # Looked for at once, since the calls end with the process.
            if is_late and not session.closed and (fault := hanging(session.captures, long_s)):
                session.break_off(f"{fault} The time limit passed meanwhile.")
            return is_late or session.closed

        # Not trial.workdir: its files are part of every key, and these are the agent's scratch.
        with (
            within(session, Inside()),
            TemporaryDirectory(prefix="agent-", ignore_cleanup_errors=True) as folder,
        ):
            ended = run_process(
                self._words,
                stdin=as_json(task) + b"\n",
                folder=Path(folder),
                variables=self._variables(endpoint, folder, session.network.allow),
                sandbox=Sandbox(self.readable, endpoint.port) if self._is_sandboxed else None,
                stopped=stopped,
            )
        return ended, is_late

    def __call__(self, trial: Trial) -> Any:
        session = trial._session
        try:
            ended, is_late = self._run(trial)
        except InputError as error:
            session.abort(error)
        except (SandboxFailed, OSError) as error:
            session.break_off(str(error))
        if session.closed:
            session.stop()
        if is_late or ended.overflowed or ended.code:
            what = f"exited with code {ended.code}"
            if is_late:
                what = f"passed its time limit of {self._command.time_limit_s:g} s"
            elif ended.overflowed:
                what = f"wrote more than {STDOUT_LIMIT:,} bytes to stdout"
            said = ended.stderr.decode(errors="replace").strip()
            session.fail(f"The agent {what}.{said and ' Its stderr ends: '}{said}")
        text = ended.stdout.decode(errors="replace").strip()
        return text or None if (data := parse(text)) is None else data


def command_agent(
    command: Sequence[str | os.PathLike[str]] | str,
    *,
    tools: Tools = (),
    services: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    time_limit_s: float = 300,
    files: Sequence[str] = (),
    **settings: Any,
) -> Agent:
    """An agent that is given its task as JSON on stdin, and answers on stdout.

    It reaches `tools`, `services` and models through the URLs in its environment. Each key of
    `services` is a variable that stands for that base URL. Paths start at the calling file's
    folder. Other settings are as for `@agent`.
    """
    try:
        words = words_of(shlex.split(command) if isinstance(command, str) else command)
    except ValueError as error:
        raise InputError(f"Cannot split the command: {error}. Give it as a list.") from None
    if not isinstance(time_limit_s, int | float) or not time_limit_s > 0:
        raise InputError(f"time_limit_s is {time_limit_s!r}. Give a number of seconds above 0.")
    urls = texts_of(services, "services")
    for name, url in urls.items():
        if not (re.fullmatch(r"[A-Za-z_]\w*", name, re.A) and re.fullmatch("https?://[^?#]+", url)):
            raise InputError(
                f"services= has {name!r}: {portable(url)!r}. Give a variable's name and a base URL "
                'with no query, as in {"SHOP_URL": "https://shop.example.com"}.'
            )
    function = Command(words, urls, texts_of(env, "env"), time_limit_s, names(files))
    hold_secrets(function.variables)
    return agent(function, tools=tools, **settings)
