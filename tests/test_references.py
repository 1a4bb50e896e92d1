"""In a replay, what the agent holds of the state and of its arguments is what it would be live."""

import random
import sqlite3
from collections import OrderedDict, deque
from copy import copy, deepcopy
from dataclasses import dataclass
from uuid import uuid4

import pydantic
import pytest

import evalledger
from evalledger import environment, tool


@dataclass
class Order:
    status: str
    items: list


class Invoice(pydantic.BaseModel):
    status: str = "open"
    items: list = []


FREE = Order("free", [])
CHANGEABLE = dict, list, deque, Order, Invoice


def inside(value):
    if isinstance(value, Order | Invoice):
        return [value.items]
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple | deque) else []


def objects(value):
    if isinstance(value, CHANGEABLE):
        yield value
    for item in inside(value):
        yield from objects(item)


def containers(value):
    return [each for each in objects(value) if not isinstance(each, Order | Invoice)]


def made_up(rng, depth=2):
    items = [made_up(rng, depth - 1) for _ in range(rng.randrange(3))] if depth else []
    named, numbered = dict(zip("abc", items, strict=False)), dict(enumerate(items))
    others = [tuple(items), deque(items), numbered, OrderedDict(named), Order("open", items)]
    return rng.choice([rng.randrange(2), items, named, rng.choice([*others, Invoice(items=items)])])


def put(rng, into, value):
    if any(each is into for each in objects(value)):
        return
    if isinstance(into, dict):
        into[rng.choice("abcd")] = value
    else:
        into.insert(rng.randint(0, len(into)), value)


def take(rng, source):
    key = rng.choice(list(source) if isinstance(source, dict) else range(len(source)))
    value = source[key]
    del source[key]
    return value


@tool
def shuffle(trial, seed, given):
    rng = random.Random(seed)
    for _ in range(rng.randint(1, 4)):
        found = containers([trial.state, given])
        one, other = rng.choice(found), rng.choice(found)
        match rng.choice(["make", "copy", "share", "move", "move", "drop", "mark"]):
            case "make":
                put(rng, one, made_up(rng))
            case "copy" if other is not trial.state:
                put(rng, one, rng.choice([copy, deepcopy])(other))
            case "share" if other is not trial.state:
                put(rng, one, other)
            case "move" if other:
                put(rng, one, take(rng, other))
            case "drop" if other:
                take(rng, other)
            case "mark":
                for each in objects(one):
                    if isinstance(each, Order | Invoice):
                        each.status = rng.choice(["open", "paid"])
    return [rng.choice([0, *list(objects(trial.state))[1:]])]


def hoarder(trial):
    rng, held = random.Random(trial.task_id), []
    trial.state.update(a=made_up(rng), b=made_up(rng), c=[made_up(rng), made_up(rng)])
    for _ in range(3):
        of_the_state = containers(trial.state)[1:2]
        given = rng.choice([[made_up(rng)], {"a": made_up(rng)}, *of_the_state])
        held += [*objects(given), *objects(trial.state)]
        held += objects(shuffle(trial, rng.random(), given))
    held += objects(trial.state)
    firsts = [next(n for n, other in enumerate(held) if other is each) for each in held]
    return repr([held, firsts])


def test_any_shuffling_of_objects_replays_as_it_was_live(project):
    tasks = [f"t{n}" for n in range(150)]
    project.suite(len(tasks))

    def outputs(report):
        assert (report.trials, report.unreplayable, report.agent_failures) == (len(tasks), 0, 0)
        return {task: project.outputs(task=task) for task in tasks}

    live = outputs(project.record(hoarder))

    replayed = outputs(project.run(hoarder))

    assert [task for task in tasks if replayed[task] != live[task]] == []


@pytest.mark.parametrize("make", [lambda: Order("open", []), Invoice])
def test_a_reference_to_an_instance_follows_it_through_a_move_and_a_change(project, make):
    @tool
    def ship(trial):
        trial.state["shipped"].append(trial.state["open"].pop(0))

    @tool
    def deliver(trial):
        trial.state["shipped"][0].status = "delivered"
        trial.state["shipped"][0].items.append("receipt")

    def agent(trial):
        trial.state.update(open=[order := make(), make()], shipped=[])
        items = order.items
        ship(trial)
        deliver(trial)
        return [order.status, items, trial.state["open"][0].status]

    project.record(agent)
    project.run(agent)

    assert project.outputs() == [["delivered", ["receipt"], "open"]]


def test_an_instance_that_a_tool_replaces_is_left_as_it_was(project):
    @tool
    def upgrade(trial):
        trial.state["plans"][1] = Order("paid", [])

    def agent(trial):
        trial.state["plans"] = {1: FREE, 2: FREE}
        upgrade(trial)
        return [plan.status for plan in trial.state["plans"].values()]

    project.record(agent)
    project.run(agent)

    assert (project.outputs(), FREE.status) == ([["paid", "free"]], "free")


def test_an_agent_that_shares_otherwise_than_the_recorded_one_misses(project):
    @tool
    def check_out(trial, cart):
        trial.state["orders"] = [trial.state.pop("cart")]

    project.suite(state={"cart": {"apples": 1}})
    project.record(lambda t: check_out(t, t.state["cart"]))

    project.run(lambda t: check_out(t, dict(t.state["cart"])))

    assert "one object in two places" in project.trials()[0].cause


def test_a_connection_in_an_ignored_argument_moves_with_it(project):
    @tool(ignore=["pool"])
    def rotate(pool):
        pool.append(pool.pop(0))

    def agent(trial):
        pool = [{"name": name, "db": sqlite3.connect(":memory:")} for name in "ab"]
        rotate(pool)
        return [[each["name"], each["db"].close()] for each in pool]

    project.record(agent)
    project.run(agent)

    assert project.outputs() == [[["b", None], ["a", None]]]


@pytest.mark.parametrize("change", ["store", "mark", "rebuild", "append"])
def test_an_ignored_value_stays_this_trials_own_or_the_call_misses(project, change):
    @tool(ignore=["ticket.meta.notes"])
    def file(trial, ticket):
        if change == "store":
            trial.state["tickets"] = [ticket]
        elif change == "mark":
            ticket["meta"]["done"] = True
        elif change == "rebuild":
            ticket["meta"] = ticket["meta"] | {"done": True}
        else:
            ticket["meta"]["notes"].append("Filed.")

    def agent(trial, notes):
        file(trial, ticket := {"meta": {"notes": notes}})
        return ticket["meta"]["notes"]

    project.record(lambda trial: agent(trial, ["The printer jams.", "It is urgent."]))

    report = project.run(lambda trial: agent(trial, ["No toner."]))

    if change in ("store", "mark"):
        assert project.outputs() == [["No toner."]]
    else:
        assert (report.unreplayable, report.agent_failures) == (1, 0)
        assert "is declared ignore and differs" in project.trials()[0].cause


def test_references_last_through_an_exchange_of_ids(project):
    @environment(isolated=True)
    def desk(trial):
        yield

    @tool(volatile=["id"])
    def create(trial):
        ticket = str(uuid4())
        trial.state[ticket] = Order(ticket, [])
        return {"id": ticket}

    @tool
    def note(trial, ticket, text):
        trial.state[ticket].items.append(text)

    def agent(trial, text):
        ticket = create(trial)["id"]
        order = trial.state[ticket]
        note(trial, ticket, text)
        return [order.items, order.status == ticket]

    project.record(evalledger.agent(lambda t: agent(t, "old"), environment=desk))

    report = project.run(
        evalledger.agent(lambda t: agent(t, "new"), environment=desk), on_miss="live"
    )

    assert (report.went_live, project.outputs()) == (1, [[["new"], True]])


def test_moves_go_through_a_recordings_file(project, new_store):
    project.suite(20)
    project.record(hoarder)
    live = project.outputs(task="t7")
    evalledger.recordings_export("recordings")
    other = new_store().url
    evalledger.recordings_import("recordings", ledger=other)

    report = project.run(hoarder, ledger=other)

    assert report.unreplayable == 0
    assert [trial.output for trial in evalledger.show("latest", "t7", ledger=other).trials] == live
