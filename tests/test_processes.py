import fcntl
import os
import shutil
import signal
import socket
import socketserver
import subprocess
import sys
import threading
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler

import pytest

from evalledger.harness import sandbox as sandboxes
from evalledger.harness.processes import STDERR_KEPT, STDOUT_LIMIT, Ended, run_process
from evalledger.harness.sandbox import Sandbox, SandboxFailed, find_bwrap
from evalledger.ledger.errors import InputError

PATH = {"PATH": os.environ["PATH"]}
# Every process of the tree inherits the lock, so it is free only once all are dead.
TREE = "exec 9>lock; flock 9; (setsid sh -c 'sleep 60 & touch up; sleep 60' &); " + (
    "until [ -e up ]; do sleep 0.01; done; "
)


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not on PATH")


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "trial").mkdir()
    return tmp_path / "trial"


@pytest.fixture(params=["bare", pytest.param("bwrap", marks=needs("bwrap"))])
def sandbox(request):
    return Sandbox([], 4000) if request.param == "bwrap" else None


def after(seconds):
    deadline = time.monotonic() + seconds
    return lambda: time.monotonic() >= deadline


def run(command, folder, sandbox=None, **options):
    options = {"stdin": b"", "variables": PATH, "stopped": after(30)} | options
    command = ["sh", "-c", command] if isinstance(command, str) else list(map(str, command))
    return run_process(command, folder=folder, sandbox=sandbox, **options)


def write(path, text, mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def tree_is_dead(folder):
    with (folder / "lock").open() as lock, suppress(BlockingIOError):
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@contextmanager
def serving(handler):
    class Server(socketserver.ThreadingTCPServer):
        daemon_threads, request_queue_size = True, 128

    with Server(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


class Hello(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"hello")


def test_input_output_and_exit_code(folder, sandbox):
    text = os.urandom(1_000_000)
    assert run("cat; pwd >&2; exit 1", folder, sandbox, stdin=text) == Ended(
        1, text, f"{folder}\n".encode(), False
    )
    assert run("kill -TERM $$", folder, sandbox).code == 143
    assert run("echo 'bwrap: execvp x: No' >&2; exit 1", folder, sandbox).code == 1


def test_nothing_is_inherited(folder, sandbox):
    printed = run([shutil.which("env")], folder, sandbox, variables={"A": "é b"}).stdout.decode()
    assert set(printed.splitlines()) - {f"PWD={folder}"} == {"A=é b"}
    script = "for n in $(seq 3 99); do [ -e /dev/fd/$n ] && echo $n; done; yes | head -n 1"
    assert run(script, folder, sandbox) == Ended(0, b"y\n", b"", False)


def test_floods_and_unread_input(folder, sandbox):
    ended = run("yes", folder, sandbox, stdin=bytes(5_000_000))
    assert (ended.code, len(ended.stdout), ended.overflowed) == (137, STDOUT_LIMIT, True)
    ended = run("head -c 5000000 /dev/zero >&2; echo last >&2", folder, sandbox)
    assert (ended.code, len(ended.stderr), ended.stderr[-5:]) == (0, STDERR_KEPT, b"last\n")


def test_a_command_is_stopped_in_a_flood_or_before_it_has_begun(folder, sandbox):
    assert run("yes >&2", folder, sandbox, stopped=after(0.2)).code == 137
    assert run("sleep 60", folder, sandbox, stopped=after(0)).code == 137


@needs("setsid")
def test_tree_ends_with_the_command(folder, sandbox):
    assert run(TREE + "echo done", folder, sandbox)[:2] == (0, b"done\n")
    assert tree_is_dead(folder)


@needs("setsid")
def test_tree_ends_when_stopped(folder, sandbox):
    assert run(TREE + "sleep 60", folder, sandbox, stopped=(folder / "up").exists).code == 137
    assert tree_is_dead(folder)


@needs("setsid")
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_tree_ends_with_the_harness(folder, sandbox, number):
    script = "trap 'touch interrupted' INT; " + TREE + "sleep 60"
    code = f"""if True:
        import pathlib, signal, threading, time
        from evalledger.harness.processes import Sandbox, run_process
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(daemon=True, target=lambda: run_process(
            ["sh", "-c", {script!r}], stdin=b"", folder=pathlib.Path({str(folder)!r}),
            variables={PATH!r}, sandbox={sandbox!r})).start()
        time.sleep(60)"""
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True) as harness:
        try:
            wait_until((folder / "up").exists)
            assert not tree_is_dead(folder)
        finally:
            os.killpg(harness.pid, number)  # As a terminal does.
    wait_until(lambda: tree_is_dead(folder))
    assert not (folder / "interrupted").exists()


def test_many_at_once_leak_no_descriptor(folder, sandbox):
    before = len(os.listdir("/dev/fd"))
    texts = [b"%d" % n for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        ended = pool.map(lambda text: run(["cat"], folder, sandbox, stdin=text), texts)
        assert [each.stdout for each in ended] == texts
    assert len(os.listdir("/dev/fd")) <= before


def test_programs_that_cannot_run(folder, sandbox):
    for command, cause in [
        ([], "empty"),
        (["no-such-program"], "not on PATH"),
        (["./absent"], "no such file"),
        (["echo", "a\0b"], "NUL"),
        ([write(folder / "plain", "#!/bin/sh\n")], "chmod"),
        ([write(folder / "orphan", "#!/no/such/shell\n", 0o755)], "interpreter"),
    ]:
        with pytest.raises(InputError, match=cause):
            run(command, folder, sandbox)


@pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")
def test_bwrap_absent_or_broken(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="install bubblewrap"):
        find_bwrap()
    write(tmp_path / "bwrap", "#!/bin/sh\necho 'bwrap: no namespaces' >&2; exit 1", 0o755)
    with pytest.raises(SandboxFailed, match="no namespaces"):
        run("true", folder, Sandbox([], 4000))


@needs("bwrap")
class TestSandbox:
    def test_failure_while_mounting(self, folder, tmp_path, monkeypatch):
        absent = ["--ro-bind", tmp_path / "absent", "/absent"]
        monkeypatch.setattr(sandboxes, "_visible", lambda *_: absent)
        with pytest.raises(SandboxFailed, match="absent"):
            run("true", folder, Sandbox([], 4000))

    def test_files(self, tmp_path):
        project = tmp_path / "project"
        hidden = [".env", ".env.local", ".git/config", ".evalledger/ledger.db", "../other", "keys"]
        for name in hidden:
            write(project / name, "secret")
        (project / ".env.linked").symlink_to("keys")
        write(project / "prompt", "seen")
        (link := tmp_path / "link").symlink_to(project)
        (folder := project / ".evalledger" / "trial").mkdir()
        script = f"""echo kept > out; echo private > {tmp_path}/scratch
            cd {link}; cat prompt {" ".join(hidden)}
            for file in new prompt .git/new; do touch $file && echo wrote $file; done
            grep CapEff /proc/self/status"""
        ended = run(script, folder, Sandbox([link], 4000))
        assert ended.stdout.split() == [b"seenCapEff:", b"0" * 16]
        assert (folder / "out").read_text() == "kept\n"
        assert not (tmp_path / "scratch").exists()

    def test_program_brings_its_interpreter_but_not_its_project(self, folder, tmp_path):
        project = tmp_path / "project"
        venv.create(project, symlinks=True)
        write(next(project.glob("lib/*/site-packages")) / "installed.py", "")
        secret = write(project / "secret", "")
        code = f"import installed, os, ssl; print(os.path.exists({str(secret)!r}))"
        script = write(project / "tools/bin/agent", f"#!/usr/bin/env python\n{code}", 0o755)
        variables = {"PATH": str(project / "bin")}
        ended = run([script], folder, Sandbox([], 4000), variables=variables)
        assert ended == Ended(0, b"False\n", b"", False)
        write(project / "tools/lib/secret", "")
        write(script, f"#!/bin/sh\ncd {project}; find . -type f", 0o755)
        assert run([script], folder, Sandbox([], 4000)).stdout == b"./tools/bin/agent\n"

    @needs("curl")
    def test_only_the_endpoint_is_reachable(self, folder):
        with serving(Hello) as port, serving(Hello) as other:
            script = f"curl -s 127.0.0.1:{port} localhost:{port}; curl -s 127.0.0.1:{other}"
            assert run(script, folder)[:2] == (0, b"hello" * 3)
            assert run(script, folder, Sandbox([], port))[:2] == (7, b"hello" * 2)

    @needs("curl")
    def test_endpoint_that_is_down(self, folder):
        with socket.socket() as unheard:
            unheard.bind(("127.0.0.1", 0))
            port = unheard.getsockname()[1]
            assert run(f"curl -s 127.0.0.1:{port}", folder, Sandbox([], port)).code in (52, 56)

    @needs("node")
    def test_connections_run_at_once_and_queue_past_the_limit(self, folder, monkeypatch):
        monkeypatch.setattr("evalledger.harness.relay.MAX_CONNECTIONS", 20)
        together = threading.Barrier(20, timeout=30)

        class Together(Hello):
            def do_GET(self):
                together.wait()
                super().do_GET()

        with serving(Together) as port:
            code = f"""const get = () => fetch("http://127.0.0.1:{port}").then(r => r.text());
                Promise.all(Array.from({{length: 40}}, get)).then(a => console.log(a.join("")))"""
            ended = run(["node", "-e", code], folder, Sandbox([], port))
        assert ended.stdout == b"hello" * 40 + b"\n"

    @needs("node")
    def test_streams_both_ways(self, folder):
        class Echo(socketserver.BaseRequestHandler):
            def handle(self):
                self.request.sendall(b"first")
                while piece := self.request.recv(1 << 16):
                    self.request.sendall(piece)
                self.request.sendall(b"last")

        text = os.urandom(10_000_000)
        with serving(Echo) as port:
            code = f"""const line = require("net").connect({port}, "127.0.0.1");
                line.once("data", () => process.stdin.pipe(line)).pipe(process.stdout)"""
            ended = run(["node", "-e", code], folder, Sandbox([], port), stdin=text)
        assert ended.stdout == b"first" + text + b"last"
