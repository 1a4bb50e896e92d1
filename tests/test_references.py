"""In a replay, what the agent holds of the state and of its arguments is what it would be live."""

import random
import sqlite3
from collections import OrderedDict, deque
from copy import copy, deepcopy
from dataclasses import dataclass
from uuid import uuid4

import msgspec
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


@pytest.mark.parametrize("changes_it", [False, True])
def test_a_copy_in_place_of_the_states_own_object_misses_only_if_that_changes(project, changes_it):
    @tool
    def check_out(trial, cart):
        trial.state["orders"] = [trial.state.pop("cart")]
        if changes_it:
            cart["paid"] = True

    def with_a_copy(trial):
        check_out(trial, cart := dict(trial.state["cart"]))
        return trial.state["orders"][0] is cart

    project.suite(state={"cart": {"apples": 1}})
    project.record(lambda t: check_out(t, t.state["cart"]))

    project.run(with_a_copy)

    [trial] = project.trials()
    assert "one object in two places" in trial.cause if changes_it else trial.output is False


def test_what_a_write_does_not_touch_stays_as_this_agent_made_it(project):
    @tool
    def requote(trial):
        trial.state["quotes"]["c"] = {"price": 3}

    def agent(trial, order, limit):
        trial.state["quotes"] = {name: {"price": 1} for name in order} | {"limit": limit}
        requote(trial)
        return repr([list(trial.state["quotes"]), trial.state["quotes"]["limit"]])

    project.record(lambda trial: agent(trial, "abc", 5))
    project.run(lambda trial: agent(trial, "bac", 5.0))

    assert project.outputs() == ["[['b', 'a', 'c', 'limit'], 5.0]"]


def test_a_result_is_the_argument_or_the_object_in_the_state_that_it_was(project):
    @tool
    def save(trial, draft):
        file = trial.state[str(trial.workdir / "a.txt")] = Order("saved", [])
        return draft, file

    def agent(trial):
        same, file = save(trial, draft := {"text": "Hi."})
        return [same is draft, [file is each for each in trial.state.values()]]

    project.record(agent)
    project.run(agent)

    assert project.outputs() == [[True, [True]]]


def test_no_code_of_a_class_changes_a_replayed_instance(project):
    class Log(msgspec.Struct):
        lines: list

        def __post_init__(self):
            self.lines.append("created")

    @tool(effect="read")
    def fetch():
        return Log([])

    project.record(lambda trial: fetch().lines)
    project.run(lambda trial: fetch().lines)

    assert project.outputs() == [["created"]]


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


@pytest.mark.parametrize("change", ["store", "mark", "sort", "rebuild", "append"])
def test_an_ignored_value_stays_this_trials_own_or_the_call_misses(project, change):
    @tool(ignore=["ticket.meta.notes"])
    def file(trial, ticket):
        if change == "store":
            trial.state["tickets"] = [ticket]
        elif change == "mark":
            ticket["meta"]["done"] = True
        elif change == "sort":
            ticket["items"].reverse()
        elif change == "rebuild":
            ticket["meta"] = ticket["meta"] | {"done": True}
        else:
            ticket["meta"]["notes"].append("Filed.")

    def agent(trial, notes):
        file(trial, ticket := {"meta": {"notes": notes}, "items": [{"n": 1}, {"n": 2}]})
        return ticket["meta"]["notes"]

    project.record(lambda trial: agent(trial, ["The printer jams.", "It is urgent."]))

    report = project.run(lambda trial: agent(trial, ["No toner."]))

    if change in ("store", "mark", "sort"):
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
        trial.state[ticket["id"]].items.append(text)
        ticket["noted"] = text

    def agent(trial, text):
        ticket = create(trial)
        order = trial.state[ticket["id"]]
        note(trial, ticket, text)
        return [order.items, order.status == ticket["id"], ticket["noted"]]

    project.record(evalledger.agent(lambda t: agent(t, "old"), environment=desk))

    report = project.run(
        evalledger.agent(lambda t: agent(t, "new"), environment=desk), on_miss="live"
    )

    assert (report.went_live, project.outputs()) == (1, [[["new"], True, "new"]])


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
