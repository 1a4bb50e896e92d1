"""In a replay, what the agent holds of the state and of its arguments is what it would be live."""

import json
import random
from dataclasses import dataclass

import pydantic
import pytest

import evalledger
from evalledger import tool


@dataclass
class Order:
    status: str
    items: list


class Invoice(pydantic.BaseModel):
    status: str = "open"
    items: list = []


def containers(value):
    if isinstance(value, dict | list):
        yield value
        for item in list(value.values() if isinstance(value, dict) else value):
            yield from containers(item)


def made_up(rng, depth=2):
    items = [made_up(rng, depth - 1) for _ in range(rng.randrange(3))] if depth else []
    return rng.choice([rng.randrange(2), items, dict(zip("abc", items, strict=False))])


def put(rng, into, value):
    if any(each is into for each in containers(value)):
        return
    if isinstance(into, dict):
        into[rng.choice("abcd")] = value
    else:
        into.insert(rng.randint(0, len(into)), value)


def take(rng, source):
    return source.pop(rng.choice(list(source) if isinstance(source, dict) else range(len(source))))


@tool
def shuffle(trial, seed, given):
    rng = random.Random(seed)
    for _ in range(rng.randint(1, 4)):
        found = [*containers(trial.state), *containers(given)]
        one, other = rng.choice(found), rng.choice(found)
        match rng.choice(["make", "copy", "share", "move", "move", "drop"]):
            case "make":
                put(rng, one, made_up(rng))
            case "copy":
                put(rng, one, json.loads(json.dumps(other)))
            case "share" if other is not trial.state:
                put(rng, one, other)
            case "move" if other:
                put(rng, one, take(rng, other))
            case "drop" if other:
                take(rng, other)


def hoarder(trial):
    rng, held = random.Random(trial.task_id), []
    trial.state.update(a=made_up(rng), b=made_up(rng), c=[made_up(rng), made_up(rng)])
    for _ in range(3):
        of_the_state = list(containers(trial.state))[1:2]
        given = rng.choice([[made_up(rng)], {"a": made_up(rng)}, *of_the_state])
        held += [*containers(given), *containers(trial.state)]
        shuffle(trial, rng.random(), given)
    held += containers(trial.state)
    firsts = [next(n for n, other in enumerate(held) if other is each) for each in held]
    return json.dumps([held, firsts])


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


def test_an_ignored_argument_that_is_stored_keeps_this_trials_value(project):
    @tool(ignore=["ticket.note"])
    def file(trial, ticket):
        trial.state["tickets"] = [ticket]

    def agent(trial):
        file(trial, ticket := {"note": f"The note of seed {trial.seed}."})
        return ticket["note"] == f"The note of seed {trial.seed}."

    project.record(agent, seed=1)
    project.run(agent, seed=2)

    assert project.outputs() == [True]


def test_links_go_through_a_recordings_file(project, new_store):
    project.suite(20)
    project.record(hoarder)
    live = project.outputs(task="t7")
    evalledger.recordings_export("recordings")
    other = new_store().url
    evalledger.recordings_import("recordings", ledger=other)

    report = project.run(hoarder, ledger=other)

    assert report.unreplayable == 0
    assert [trial.output for trial in evalledger.show("latest", "t7", ledger=other).trials] == live
