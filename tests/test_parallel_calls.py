"""Tool calls from the threads and tasks that an agent starts."""

import asyncio
import gc
import queue
import random
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from evalledger import InputError, current_trial, only_after, tool
from evalledger.replay.arrivals import PATIENCE_S, Arrivals
from evalledger.replay.replaying import NotYet


def test_eight_threads_of_fifty_calls_are_recorded_and_replayed(project):
    live = []

    @tool(effect="read")
    def square(n):
        live.append(n)
        return n * n

    def agent(trial):
        answers = {}

        def work(first):
            answers.update({n: square(n) for n in range(first, first + 50)})

        threads = [threading.Thread(target=work, args=[50 * i]) for i in range(8)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return answers == {n: n * n for n in range(400)}

    assert project.record(agent).tool_calls == 400
    replayed = project.run(agent, lambda t: t.output)

    assert (replayed.tool_calls, replayed.pass_rate, len(live)) == (400, 1, 400)


def book(name):
    current_trial().state.setdefault("booked", []).append(name)
    return f"booked {name}"


book = tool(book)
bookings = tool(lambda: sorted(current_trial().state["booked"]), name="bookings", effect="read")


def in_a_pool(names, pause):
    def work(name):
        time.sleep(pause())
        return book(name)

    with ThreadPoolExecutor(3) as pool:
        return list(pool.map(work, names))


def in_tasks(names, pause):
    async def work(name):
        await asyncio.sleep(pause())
        return book(name)

    async def together():
        return await asyncio.gather(*map(work, names))

    return asyncio.run(together())


def in_threads_of_tasks(names, _):
    async def together():
        return await asyncio.gather(*(asyncio.to_thread(book, name) for name in names))

    return asyncio.run(together())


@pytest.mark.parametrize("fan_out", [in_a_pool, in_tasks, in_threads_of_tasks])
def test_three_parallel_writes_replay_in_any_arrival_order(project, fan_out):
    def agent(trial):
        chance = random.Random(trial.seed)
        names = chance.sample("abc", 3)
        answers = fan_out(names, lambda: chance.choice([0, 0, 0.002]))
        return answers == [f"booked {name}" for name in names] and bookings() == list("abc")

    project.record(agent)

    report = project.run(agent, lambda t: t.output and len(t.final_state["booked"]) == 3, k=100)

    assert (report.graded, report.pass_rate) == (100, 1), report.examples


def awaited_in_turn(names):
    async def in_turn():
        return [await asyncio.to_thread(book, name) for name in names]

    return asyncio.run(in_turn())


def submitted_in_turn(names):
    with ThreadPoolExecutor(3) as pool:
        return [pool.submit(book, name).result() for name in names]


@pytest.mark.parametrize("in_turn", [awaited_in_turn, submitted_in_turn])
def test_writes_that_wait_for_each_other_keep_their_order(project, in_turn):
    project.record(lambda t: in_turn("ab"))

    assert project.run(lambda t: in_turn("ab")).unreplayable == 0
    assert project.run(lambda t: in_turn("ba")).unreplayable == 1
    assert project.run(lambda t: in_tasks("ba", float)).unreplayable == 1


def test_a_parallel_write_is_not_true_without_those_it_overtook(project):
    project.record(lambda t: in_tasks("ab", float))

    assert project.run(lambda t: in_tasks("b", float)).unreplayable == 1
    assert project.run(lambda t: awaited_in_turn("ba")).unreplayable == 1


def test_a_read_that_raced_a_write_is_not_served_after_it(project):
    world = {"status": "active"}

    @tool(effect="read")
    async def slow_get():
        status = world["status"]
        await asyncio.sleep(0.01)
        return status

    @tool
    async def cancel():
        world["status"] = "cancelled"

    async def racing(trial):
        return await asyncio.gather(slow_get(), cancel())

    async def in_order(trial):
        return [await cancel(), await slow_get()]

    project.record(racing)

    assert project.run(racing).unreplayable == 0
    assert project.run(in_order).unreplayable == 1


def test_a_pool_shared_by_trials_keeps_their_calls_apart(project):
    @tool(effect="read")
    def whoami():
        return current_trial().task_id

    with ThreadPoolExecutor(2) as pool:

        def agent(trial):
            return pool.submit(whoami).result()

        project.suite(40)
        project.run(agent, tools="record")
        report = project.run(agent, lambda t: t.output == t.task.id)

    assert (report.graded, report.pass_rate) == (40, 1)


def test_a_thread_from_before_the_run_cannot_call_a_tool_live(project):
    live, asked = [], threading.Event()
    pay = tool(lambda: live.append(1), name="pay")

    def old_worker():
        asked.wait(10)
        with pytest.raises(InputError):
            pay()

    worker = threading.Thread(target=old_worker)
    worker.start()

    def agent(trial):
        asked.set()
        worker.join()

    with pytest.raises(InputError, match="pay was called outside a trial"):
        project.record(agent)
    assert not live


def test_a_call_in_parallel_with_its_precondition_is_not_after_it(project):
    look = tool(lambda: None, name="look", effect="read")

    async def agent(trial):
        async def call(function, *args):
            return function(*args)

        await asyncio.gather(call(look), call(book, "a"))

    assert project.record(agent, only_after("book", "look")).pass_rate == 0


def test_a_wait_on_futures_orders_calls(project):
    def waited_in_turn(names):
        with ThreadPoolExecutor(3) as pool:
            for name in names:
                wait([pool.submit(book, name)])

    project.record(lambda t: waited_in_turn("ab"))

    assert project.run(lambda t: waited_in_turn("ba")).unreplayable == 1


def test_branches_that_keep_their_results_in_the_state_replay(project):
    @tool(effect="read")
    async def fetch(name):
        await asyncio.sleep(0.002 * "cba".index(name))
        return name.upper()

    async def agent(trial):
        async def keep(name):
            trial.state[name] = await fetch(name)

        await asyncio.gather(*map(keep, "abc"))

    project.record(agent)

    assert project.run(agent).unreplayable == 0
    assert project.trials()[0].final_state == {"a": "A", "b": "B", "c": "C"}


def waits_on_a_thread(name):
    def agent(trial):
        answers = queue.Queue()
        threading.Thread(target=lambda: answers.put(book(name))).start()
        return answers.get()

    return agent


def waits_on_a_task(name):
    async def agent(trial):
        answers = asyncio.Queue()

        async def work():
            answers.put_nowait(book(name))

        task = asyncio.create_task(work())
        task.add_done_callback(asyncio.Task.exception)
        return await answers.get()

    return agent


@pytest.mark.parametrize("agent_booking", [waits_on_a_thread, waits_on_a_task])
def test_a_miss_on_a_branch_ends_an_agent_that_waits_for_it(project, agent_booking):
    project.suite(2)
    project.record(agent_booking("a"))

    assert project.run(agent_booking("a")).unreplayable == 0
    assert project.run(agent_booking("b"), concurrency=1).unreplayable == 2


def test_a_pause_of_the_process_does_not_use_up_the_wait_for_a_parallel_call():
    arrivals = Arrivals(SimpleNamespace(source=None, paused=nullcontext))

    async def needs_company(strand):
        if not strand.branch and strand.patient:
            raise NotYet
        return bool(strand.branch)

    async def late():
        time.sleep(PATIENCE_S * 1.1)  # As a long garbage collection, it stops the loop too.
        await asyncio.sleep(0.05)
        return await arrivals.answer("b", needs_company)

    async def both():
        return await asyncio.gather(arrivals.answer("a", needs_company), late())

    assert asyncio.run(both()) == [True, True]
    assert not asyncio.run(arrivals.answer("a", needs_company))


def test_a_wait_in_a_finalizer_does_not_put_parallel_calls_in_order(project):
    """urllib3 empties a queue whenever the collector finds one of its pools."""

    def agent(trial, names):
        pool = queue.Queue()
        pool.put(None)

        async def work(name):
            return book(name)

        async def together():
            first = asyncio.create_task(work(names[0]))
            weakref.finalize(type("InACycle", (), {}), pool.get, block=False)
            gc.collect()
            await asyncio.gather(first, work(names[1]))

        asyncio.run(together())
        return pool.empty()

    project.record(lambda trial: agent(trial, "ab"))

    assert project.run(lambda trial: agent(trial, "ba"), lambda t: t.output).pass_rate == 1
