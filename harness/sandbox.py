"""What a command can reach under bubblewrap: a few files, and one port."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryFile
from typing import Literal, NamedTuple

from evalledger.ledger.errors import InputError

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/ssl/certs"),
)
_SYSTEM_IN_ETC = "ld-musl-*.path", "java-*-openjdk"  # Debian's Java does not start without it.
_HIDDEN = ".evalledger", ".git", ".env*"
# What marks the parent of a program's folder as an installation, and the parts that it then needs.
# Never the parent whole: it may also be a home folder or a project.
_INSTALLATIONS = {
    "pyvenv.cfg": "bin lib lib64 share pyvenv.cfg",
    "conda-meta": "bin lib lib64 libexec share ssl",
    "lib/python3*/os.py": "bin lib lib64",
    "include/node": "bin lib",
    "lib/ruby": "bin lib",
    "lib/jvm.cfg": "bin lib conf",
    "libexec/*env-exec": "bin libexec plugins shims version versions *env.d",  # pyenv and its kin
}


class Sandbox(NamedTuple):
    readable: Sequence[Path]  # Bound read-only at their own paths.
    port: int  # Inside, 127.0.0.1:port reaches the same address of the host.


class SandboxFailed(Exception):
    """The sandbox would not boot, so the command never ran."""


def find_bwrap() -> str:
    if sys.platform != "linux":
        raise InputError(
            "The bwrap sandbox needs Linux. Run in a Linux machine or container with bubblewrap "
            "installed (`apt install bubblewrap`), or leave out --sandbox."
        )
    if not (found := shutil.which("bwrap")):
        raise InputError(
            "The sandbox needs bwrap, which is not on PATH. Install it with `apt install "
            "bubblewrap`, `dnf install bubblewrap` or `conda install -c conda-forge bubblewrap`."
        )
    return os.path.abspath(found)


def find_program(name: str, folder: Path, variables: Mapping[str, str]) -> Path | None:
    """As a shell in `folder` would, but a file that may not be executed is better than none."""
    places = [""] if os.sep in name else os.get_exec_path(variables)
    files = [path for place in places if os.path.isfile(path := folder / place / name)]
    return min(files, key=lambda path: not os.access(path, os.X_OK), default=None)


def _interpreters(script: Path) -> list[str]:
    with suppress(OSError), script.open("rb") as file:
        line = file.readline(256)
        if line.startswith(b"#!") and (words := os.fsdecode(line[2:]).split()):
            named = [word for word in words[1:] if word[0] != "-" and "=" not in word]
            return words[:1] + (named[:1] if Path(words[0]).name == "env" else [])
    return []


class _Files:
    """Mounts go at real paths, and the links that lead to them are made again inside."""

    def __init__(self) -> None:
        self.mounts: dict[Path, Literal["read", "write", "hide", "private"]] = {}
        self._links: dict[Path, Path] = {}
        self._programs: set[Path] = set()

    def follow(self, path: Path) -> Path:
        for step in (*path.parents, path):
            if step.is_symlink() and (link := step.parent.resolve() / step.name) not in self._links:
                self._links[link] = link.readlink()
                self.follow(link.parent / self._links[link])
        return path.resolve()

    def read(self, path: Path) -> None:
        if os.path.exists(path):
            self.mounts[self.follow(path)] = "read"

    def _is_bound(self, path: Path) -> bool:
        nearest = next((place for place in path.parents if place in self.mounts), None)
        return nearest is not None and self.mounts[nearest] in ("read", "write")

    def hide(self, path: Path) -> None:
        if os.path.exists(path) and self._is_bound(real := path.resolve()):
            self.mounts.setdefault(real, "hide")

    def add_program(self, path: Path, folder: Path, variables: Mapping[str, str]) -> None:
        if not os.path.exists(path):
            return
        path = self.follow(path.parent) / path.name
        if path in self._programs:
            return
        self._programs.add(path)
        prefix = path.parent.parent
        needed: list[Path | None] = []
        if not self._is_system(path):
            self.read(path)
            self._add_installation(path)
        if path.is_symlink():
            needed.append(path.parent / path.readlink())
        with suppress(OSError):
            for line in os.fsdecode((prefix / "pyvenv.cfg").read_bytes()).splitlines():
                key, _, value = line.partition("=")
                if key.strip() == "home":
                    needed += Path(value.strip()).glob("python3")
        needed += [find_program(name, folder, variables) for name in _interpreters(path)]
        for program in filter(None, needed):
            self.add_program(program, folder, variables)

    def _is_system(self, path: Path) -> bool:
        return any(map(path.is_relative_to, _SYSTEM)) and self._is_bound(path)

    def _add_installation(self, program: Path) -> None:
        if packages := [place for place in program.parents if place.name == "node_modules"]:
            self.read(packages[-1])
        if program.parent.name in ("bin", "shims"):
            prefix = program.parent.parent
            for mark, parts in _INSTALLATIONS.items():
                if any(prefix.glob(mark)):
                    for part in parts.split():
                        for path in prefix.glob(part):
                            self.read(path)

    def options(self) -> list[str | Path]:
        options: list[str | Path] = []
        sealed: list[str | Path] = ["--remount-ro", "/dev", "--remount-ro", "/"]
        for path, kind in sorted(self.mounts.items()):  # A folder comes before what is in it.
            if kind in ("read", "write"):
                options += ["--ro-bind" if kind == "read" else "--bind", path, path]
            elif kind == "private":
                options += [{"/proc": "--proc", "/dev": "--dev"}.get(str(path), "--tmpfs"), path]
            elif path.is_dir():
                options += ["--tmpfs", path]
                sealed += ["--remount-ro", path]
            else:
                options += ["--dev-bind", os.devnull, path]
        for link, target in self._links.items():
            if not self._is_bound(link):
                options += ["--symlink", target, link]
        return options + sealed


def _visible(
    sandbox: Sandbox, program: Path, folder: Path, variables: Mapping[str, str]
) -> list[str | Path]:
    files = _Files()
    files.mounts |= {Path(path): "private" for path in ("/proc", "/dev", "/dev/shm", "/tmp")}
    for path in map(Path, _SYSTEM):
        files.read(path)
    for pattern in _SYSTEM_IN_ETC:
        for path in Path("/etc").glob(pattern):
            files.read(path)
    files.hide(Path("/usr/src"))  # Container images keep the project there.
    files.add_program(program, folder, variables)
    for path in sandbox.readable:
        if not os.path.exists(path):
            raise InputError(f"{path} does not exist. Correct the agent's list of files.")
        files.read(path.absolute())
    for path in filter(Path.is_dir, sandbox.readable):
        for pattern in _HIDDEN:
            for hidden in path.glob(pattern):
                files.hide(hidden)
    files.mounts[files.follow(folder)] = "write"
    return files.options()


def wrap(
    sandbox: Sandbox,
    command: Sequence[str],
    folder: Path,
    variables: Mapping[str, str],
    stack: ExitStack,
) -> tuple[list[str], list[int]]:
    """bwrap's command line, and the descriptors that it reads, which `stack` closes."""
    descriptors = []

    def lend(text: str) -> str:
        file = stack.enter_context(TemporaryFile())  # noqa: SIM115
        file.write(os.fsencode(text))
        file.seek(0)
        descriptors.append(file.fileno())
        return str(file.fileno())

    bwrap = find_bwrap()
    options: list[str | Path] = ["--unshare-all", "--die-with-parent", "--new-session"]
    options += ["--cap-drop", "ALL", "--chdir", folder]
    # Programs look up `localhost` and their own user. The host's files would tell them more.
    user = f"agent:x:{os.getuid()}:{os.getgid()}::/tmp:/bin/sh\n"
    options += ["--ro-bind-data", lend("127.0.0.1 localhost\n"), "/etc/hosts"]
    options += ["--ro-bind-data", lend(user), "/etc/passwd"]
    options += _visible(sandbox, Path(command[0]), folder, variables)
    for name, value in variables.items():
        options += ["--setenv", name, value]
    # In a file, since every user can read a command line and the variables may hold keys.
    listed = lend("".join(f"{option}\0" for option in options))
    return [bwrap, "--args", listed, "--", *command], descriptors
