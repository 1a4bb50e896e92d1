"""What becomes of trials that are still going on when their run ends."""

import asyncio
import sys
import threading
from types import ModuleType

import httpx
import pytest

import evalledger
from evalledger import InfrastructureError, environment
from evalledger.models import retrying

STRAGGLER = """
import _thread, os, threading
from concurrent.futures import ThreadPoolExecutor
import httpx
from evalledger import tool
import signals

def request():
    httpx.post(os.environ["SHOP_URL"] + "/orders/A1/cancel")

@tool
def cancel():
    request()

def tool_in_a_new_thread():
    thread = threading.Thread(target=cancel)
    thread.start()
    thread.join()

def straggle():
    try:
        signals.may_go_on.wait(30)
        {what}()
    finally:
        signals.ended.set()

def stuck(trial):
    _thread.interrupt_main()
    straggle()

def stuck_on_a_pool(trial):
    straggling = ThreadPoolExecutor(1).submit(straggle)
    _thread.interrupt_main()
    straggling.result()
"""


@pytest.fixture
def signals(monkeypatch):
    module = ModuleType("signals")
    module.may_go_on, module.ended = threading.Event(), threading.Event()
    monkeypatch.setitem(sys.modules, "signals", module)
    yield module
    module.may_go_on.set()


@pytest.mark.parametrize("what", ["request", "tool_in_a_new_thread"])
@pytest.mark.parametrize("agent", ["stuck", "stuck_on_a_pool"])
def test_work_that_outlasts_its_run_reaches_nothing(project, shop, signals, agent, what):
    project.write("agent.py", STRAGGLER.format(what=what))
    with pytest.raises(KeyboardInterrupt):
        project.run(f"agent.py:{agent}", tools="live", allow_live_writes=True)
    httpx.get(f"http://{shop.host}/status")  # The caller's own requests go out meanwhile.

    signals.may_go_on.set()

    assert signals.ended.wait(30)
    assert shop.requests == [("GET", "/status")]


async def which_loop(trial):
    return id(asyncio.get_running_loop())


def loop_of_a_run(project):
    project.run(which_loop)
    return project.outputs()[0]


@pytest.mark.parametrize("waits_in", ["the agent", "a retry"])
def test_a_stopped_run_leaves_its_loop_free_for_the_next(project, monkeypatch, waits_in):
    async def agent(trial):
        if trial.index:
            await asyncio.sleep(0.05)
            raise KeyboardInterrupt
        if waits_in == "a retry":
            raise InfrastructureError("503")
        await asyncio.sleep(30)

    monkeypatch.setattr(retrying, "FIRST_BACKOFF_S", 20)
    before = loop_of_a_run(project)
    with pytest.raises(KeyboardInterrupt):
        project.run(agent, k=2)

    assert loop_of_a_run(project) == before


def test_a_loop_that_was_blocked_does_not_displace_the_one_in_use(project, signals):
    async def agent(trial):
        if not trial.index:
            raise KeyboardInterrupt
        sys.modules["signals"].thread = threading.current_thread()
        sys.modules["signals"].may_go_on.wait(30)

    with pytest.raises(KeyboardInterrupt):
        project.run(agent, k=2)
    meanwhile = loop_of_a_run(project)
    signals.may_go_on.set()
    signals.thread.join(30)

    assert loop_of_a_run(project) == meanwhile


def test_a_stopped_run_tears_an_async_environment_down_on_its_own_loop(project):
    @environment
    async def services(trial):
        loop = asyncio.get_running_loop()
        yield
        project.write("same-loop", str(asyncio.get_running_loop() is loop))

    @evalledger.agent(environment=services)
    async def agent(trial):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        project.run(agent, tools="live")

    assert (project.folder / "same-loop").read_text() == "True"
