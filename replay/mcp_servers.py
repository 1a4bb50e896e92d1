"""`mcp_server`: how to reach an MCP server, and what its recordings are valid for."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from evalledger.identity.places import project_root
from evalledger.identity.programs import Program, callers_folder, texts_of, words_of
from evalledger.identity.settings import portable, portable_settings
from evalledger.ledger.definitions import Definition, Part
from evalledger.ledger.errors import InputError
from evalledger.ledger.secrets import hold_secrets
from evalledger.ledger.values import value_hash
from evalledger.replay.tools import names


class Address(NamedTuple):
    """A command with its variables, or a URL with its headers."""

    folder: Path
    root: Path  # Of the project.
    command: tuple[str, ...] = ()
    url: str | None = None
    settings: tuple[tuple[str, str], ...] = ()
    files: tuple[str, ...] = ()


class Server:
    """An address, with its code as it is when a run first needs it."""

    def __init__(self, address: Address) -> None:
        self.address = address
        # What is merely handed on from the environment is the outside world, as for any tool.
        own = {name: value for name, value in address.settings if os.environ.get(name) != value}
        variables = {} if address.url else own
        self.program = Program(
            address.command, address.folder, address.root, variables, address.files
        )
        self.name, self.parts = self.program.name, dict(self.program.parts)
        if address.url:
            self.name = portable(address.url)
            del self.parts["command"]
            self.parts["address"] = Part(value_hash([self.name, portable_settings(own)]))
        self.version = Definition(self.parts).hash


class McpServer:
    """No dataclass: a config hash would look inside one, and find this checkout's paths."""

    def __init__(self, address: Address) -> None:
        self.address = address


def mcp_server(
    *command: str | os.PathLike[str],
    env: Mapping[str, str] | None = None,
    url: str | None = None,
    headers: Mapping[str, str] | None = None,
    files: Sequence[str] = (),
) -> McpServer:
    """An MCP server, to be listed in an agent's `tools`: a command, or a streamable HTTP `url`.

    The command runs in the folder of the calling file, once for each trial that needs it live. A
    change to its script, to the project files that the script imports, or to one of `files` makes
    its recordings stale.
    """
    if bool(command) == bool(url) or (headers if command else env):
        raise InputError("Give mcp_server either a command, with any env=, or url= and headers=.")
    if url and not url.startswith(("http://", "https://")):
        raise InputError(f"url={portable(url)!r} is no HTTP address. Start it with https://.")
    settings = texts_of(env, "env") | {
        name.lower(): value for name, value in texts_of(headers, "headers").items()
    }
    hold_secrets(settings)
    folder, words = callers_folder(), tuple(words_of(command)) if command else ()
    return McpServer(
        Address(
            folder, project_root(folder), words, url, tuple(settings.items()), tuple(names(files))
        )
    )
