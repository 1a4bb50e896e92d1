"""A real, tiny chat model on loopback. `.ci/programs` installs it."""

import os
import shutil
import socket
import subprocess
import time
from http.client import HTTPConnection
from pathlib import Path

import pytest

PROGRAMS = Path(os.environ.get("EVALLEDGER_PROGRAMS", Path(__file__).parents[1] / ".programs"))
PROGRAMS = PROGRAMS.resolve()
TEMPLATE = Path(__file__).with_suffix(".jinja")
MODEL = "openai/smol"
# With these and a tool on offer, it makes one call after a user speaks, and answers after a result.
SAMPLING = {"temperature": 0, "max_tokens": 64, "parallel_tool_calls": False}


def put_programs_on_path():
    """That folder links to llama-server and bwrap and nothing else."""
    if (PROGRAMS / "bin").is_dir():
        os.environ["PATH"] = f"{PROGRAMS / 'bin'}{os.pathsep}{os.environ.get('PATH', '')}"


def is_ready(port):
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()


@pytest.fixture(scope="session")
def local_model(tmp_path_factory):
    """The base URL, with /v1."""
    program, weights = shutil.which("llama-server"), PROGRAMS / "smol.gguf"
    if not program or not weights.exists():
        pytest.skip("llama-server or its model is not installed: run .ci/programs")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [
        *(program, "--model", weights, "--alias", "smol", "--offline", "--no-webui"),
        *("--host", "127.0.0.1", "--port", str(port)),
        *("--threads", "1", "--parallel", "2", "--ctx-size", "4096"),
        *("--jinja", "--chat-template-file", TEMPLATE),
    ]
    log = tmp_path_factory.mktemp("llama") / "server.log"
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + 120
            while not is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"llama-server did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()
