"""Which recorded answers are served, and which calls miss."""

import asyncio
import enum
import functools
import uuid
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy
import pydantic
import pytest

import evalledger
from evalledger import InputError, current_trial, grader, state_matches, tool


def cause(project):
    [trial] = project.trials()
    assert trial.outcome == "unreplayable"
    return trial.cause


@pytest.fixture
def lookup():
    live = []

    @tool(effect="read")
    def lookup(id, n=1):
        live.append(id)
        return f"{id!r}/{n!r}"

    lookup.__dict__["__live__"] = live
    return lookup


def test_key_order_number_spelling_and_argument_style_match(project, lookup):
    project.record(lambda t: [lookup(id="a", n=5), lookup({"x": 1, "y": (2,)})])

    report = project.run(lambda t: [lookup("a", 5.0), lookup(n=1, id={"y": [2.0], "x": 1})])

    assert report.unreplayable == 0
    assert project.outputs() == [["'a'/5", "{'x': 1, 'y': (2,)}/1"]]
    assert len(lookup.__live__) == 2


@pytest.mark.parametrize(("recorded", "asked"), [(5, "5"), (True, 1), ([0], [False]), (None, "")])
def test_values_of_other_types_do_not_match(project, lookup, recorded, asked):
    project.record(lambda t: lookup("a", recorded))

    project.run(lambda t: lookup("a", asked))

    assert "The nearest recording is lookup(" in cause(project)
    assert len(lookup.__live__) == 1


@pytest.mark.parametrize("fresh", [lambda: str(uuid.uuid4()), lambda: datetime.now(UTC)])
def test_a_fresh_id_or_time_is_a_miss_that_suggests_ignore(project, lookup, fresh):
    def agent(trial):
        return lookup("a", {"request": fresh(), "page": 2})

    project.record(agent)
    project.run(agent)

    assert 'fresh id or time: declare ignore=["n.request"]' in cause(project)


def test_ignore_can_be_declared_in_the_settings_after_recording(project):
    @tool(effect="read")
    def search(query, meta):
        return query.upper()

    def agent(trial):
        return search("a", {"request": str(uuid.uuid4()), "page": 2})

    project.record(agent)
    project.write("evalledger.toml", '[tools.search]\nignore = ["meta.request"]')

    assert project.run(agent).unreplayable == 0
    assert project.run(lambda t: search("a", {"request": "x", "page": 3})).unreplayable == 1


def test_reads_replay_in_any_order(project, lookup):
    project.record(lambda t: [lookup("a"), lookup("b")])

    project.run(lambda t: [lookup("b"), lookup("a"), lookup("b")])

    assert project.outputs() == [["'b'/1", "'a'/1", "'b'/1"]]


def polling(sequences):
    @tool(effect="read", outside=["sequences"])
    def status():
        return sequences[current_trial().index].pop(0)

    def agent(trial):
        seen = [status()]
        while seen[-1] == "pending":
            seen.append(status())
        return seen

    return status, agent


def test_a_repeated_read_follows_one_real_sequence(project):
    real = [["pending", "done"], ["pending", "pending", "failed"], ["lost"]]
    _, agent = polling([list(sequence) for sequence in real])
    project.record(agent, k=3)

    project.run(agent, k=6)

    assert project.outputs()[:3] == real
    assert all(output in real for output in project.outputs())


def test_a_read_past_the_end_of_a_changing_sequence_misses(project):
    status, agent = polling([["pending", "done"]])
    project.record(agent)

    project.run(lambda t: [status(), status(), status()])

    assert "used up" in cause(project)


def test_polling_for_a_change_that_was_never_recorded_misses(project):
    status, agent = polling([["pending"]])
    project.record(lambda t: status())

    assert project.run(agent).unreplayable == 1


@pytest.fixture
def shop():
    world = {"status": "paid"}

    @tool(effect="read", outside=["world"])
    def get_order():
        return world["status"]

    @tool(outside=["world"])
    def refund():
        world["status"] = "refunded"
        return "ok"

    return get_order, refund


def test_a_read_after_a_write_shows_the_write(project, shop):
    get_order, refund = shop

    def agent(trial):
        return [get_order(), refund(), get_order()]

    project.record(agent)
    project.run(agent)

    assert project.outputs() == [["paid", "ok", "refunded"]]


def test_a_read_recorded_only_before_a_write_is_not_served_after_it(project, shop):
    get_order, refund = shop
    project.record(lambda t: [get_order(), refund()])

    project.run(lambda t: [refund(), get_order()])

    assert "recorded after no write, but this trial made refund" in cause(project)


def test_a_miss_holds_even_if_the_agent_catches_it(project, lookup):
    project.record(lambda t: lookup("a"))
    seen = []

    def agent(trial):
        lookup("a")
        for name in "ba":
            try:
                lookup(name)
            except Exception:
                seen.append("a tool error")
            except BaseException:
                seen.append("stopped")
        return "fine"

    report = project.run(agent, lambda t: True)

    assert (report.unreplayable, report.pass_rate, seen) == (1, None, ["stopped"] * 2)
    calls = [step for step in project.trials()[0].steps if step["type"] == "tool_called"]
    assert [call["source"] for call in calls] == ["replayed", "missed"]
    assert 'id was "a" and is now "b"' in cause(project)


def test_replay_without_a_recording_says_how_to_make_one(project, lookup):
    with pytest.raises(InputError, match="--tools record"):
        project.run(lambda t: lookup("a"))

    assert not project.store.exists()


def test_a_changed_task_does_not_use_the_old_recording(project, lookup):
    project.suite(2)
    project.record(lambda t: lookup("a"))
    project.suite([{"id": "t0", "input": "other"}, {"id": "t1"}])

    assert project.run(lambda t: lookup("a")).unreplayable == 1
    assert "no recording" in cause(project)


def test_a_changed_tool_is_stale_and_the_gate_does_not_ship(project):
    project.suite(300)
    project.write(
        "shop.py",
        '''
        from evalledger import tool
        @tool
        def refund(amount: int):
            """Pay back."""
            return {"paid": amount}
        def agent(trial):
            return refund(5)
        def fine(t):
            return True
        ''',
    )
    project.record("shop.py:agent", "shop.py:fine", name="main")
    project.edit("shop.py", "Pay back.", "Pay the customer back.")
    assert project.run("shop.py:agent", "shop.py:fine", name="reworded").unreplayable == 0
    assert evalledger.gate("main", "reworded").decision == "ship"

    project.edit("shop.py", '"paid": amount', '"paid": amount * 100')
    report = project.run("shop.py:agent", "shop.py:fine", name="greedy")

    assert report.unreplayable == 300
    assert "stale" in report.examples["unreplayable"]
    assert evalledger.gate("main", "greedy").decision == "inconclusive"


def test_a_tools_address_from_the_environment_does_not_make_it_stale(project, monkeypatch):
    project.write(
        "shop.py",
        """
        import os
        from evalledger import tool
        BASE = os.environ.get("SHOP_URL", "nowhere")
        URL = BASE + "/orders"
        @tool(effect="read")
        def orders():
            return len(URL)
        def agent(trial):
            return orders()
        """,
    )
    monkeypatch.setenv("SHOP_URL", "http://127.0.0.1:1")
    recorded = project.record("shop.py:agent")
    monkeypatch.delenv("SHOP_URL")

    replayed = project.run("shop.py:agent")

    assert (replayed.unreplayable, replayed.config_hash) == (0, recorded.config_hash)
    project.edit("shop.py", "/orders", "/v2/orders")
    assert project.run("shop.py:agent").unreplayable == 1


def test_a_recorded_change_of_state_is_seen_by_local_tools(project):
    @tool
    def add(trial, n):
        trial.state["items"].append(n)
        del trial.state["empty"]

    @tool(effect="local")
    def total(state):
        return sum(state["items"])

    def agent(trial):
        items = trial.state["items"]
        add(trial, 5)
        return [total(trial.state), items]

    project.suite(state={"items": [], "empty": True}, expected={"state": {"items": [5]}})
    project.record(agent)

    assert project.run(agent, state_matches()).pass_rate == 1
    assert project.outputs() == [[5, [5]]]


@pytest.mark.parametrize(("kind", "in_place"), [(list, True), (list, False), (set, False)])
def test_an_object_held_twice_is_never_replayed_into_a_wrong_state(project, kind, in_place):
    @tool
    def empty_cart(trial):
        if in_place:
            trial.state["cart"].clear()
        else:
            trial.state["cart"] = kind()

    def agent(trial):
        trial.state["ordered"] = trial.state["cart"] = kind(["apple"])
        empty_cart(trial)
        return list(trial.state["ordered"])

    project.record(agent)
    live = project.outputs()
    assert live == [[] if in_place else ["apple"]]

    project.run(agent)

    assert project.outputs() == live


def test_an_object_held_twice_only_in_the_replay_is_a_miss_once_it_changes(project):
    @tool
    def empty_cart(trial):
        trial.state["cart"].clear()

    def agent(trial, as_ordered):
        trial.state["cart"] = ["apple"]
        trial.state["ordered"] = as_ordered(trial.state["cart"])
        empty_cart(trial)

    project.record(lambda trial: agent(trial, list))

    project.run(lambda trial: agent(trial, lambda cart: cart))

    assert "one object in two places" in cause(project)


def test_what_the_agent_holds_stays_as_it_was_when_a_tool_takes_it_out_of_the_state(project):
    @tool
    def serve(trial):
        trial.state["queue"].pop(0)
        trial.state["desk"] = {"busy": True}
        trial.state["log"]["served"] += 1

    def agent(trial):
        held = [trial.state["queue"][0], trial.state["desk"], trial.state["log"]]
        serve(trial)
        return [held, trial.state]

    queue = [{"id": 1}, {"id": 2}]
    project.suite(state={"queue": queue, "desk": {"busy": False}, "log": {"served": 0}})
    project.record(agent)
    live = project.outputs()
    assert live[0][0] == [{"id": 1}, {"busy": False}, {"served": 1}]

    project.run(agent)

    assert project.outputs() == live


def test_a_change_to_an_argument_is_replayed(project):
    @tool
    def fill(basket):
        basket.append("apple")

    def agent(trial):
        fill(basket := [])
        return basket

    project.record(agent)
    project.run(agent)

    assert project.outputs() == [["apple"]]


def test_a_read_recorded_under_another_state_misses(project):
    @tool(effect="local")
    def set_currency(code):
        current_trial().state["currency"] = code

    @tool(effect="read")
    def price():
        return {"USD": 1, "JPY": 150}[current_trial().state["currency"]]

    project.suite(state={"currency": "USD"})
    project.record(lambda t: price())

    project.run(lambda t: [set_currency("JPY"), price()])

    assert "different trial.state" in cause(project)


def test_each_trial_lists_the_id_that_it_was_given(project):
    tickets = []

    @tool
    def create():
        tickets.append(f"T{len(tickets) + 1}")
        return tickets[-1]

    @tool(effect="read")
    def listed():
        return tickets[-1]

    project.record(lambda t: [create(), listed()])
    project.record(lambda t: create())

    project.run(lambda t: [create(), listed()])
    assert project.trials()[0].outcome == "unreplayable"

    project.record(lambda t: [create(), listed()])
    project.run(lambda t: [create(), listed()], k=2)
    assert project.outputs() == [["T3", "T3"]] * 2


@pytest.fixture
def send():
    @tool(ignore=["body"])
    def send(to, body):
        current_trial().state["sent"] = {"to": to, "text": f"Dear {to}: {body.upper()}"}
        return {"ok": True, "body": body}

    return send


@pytest.mark.parametrize(
    "reads_body",
    [
        lambda t: "SORRY" in t.final_state["sent"]["text"],
        lambda t: isinstance(t.final_state["sent"]["text"], str),
        lambda t: "SORRY" in str(t.final_state),
        state_matches(),
    ],
)
def test_a_state_check_is_never_graded_on_another_trials_text(project, send, reads_body):
    project.suite(expected={"sent": {"to": "ann", "text": "Dear ann: SORRY FOR THAT"}})
    project.record(lambda t: send("ann", "Sorry for that"))

    other = project.run(lambda t: send("ann", "Go away"), reads_body)
    same = project.run(lambda t: send("ann", "Sorry for that"), reads_body)

    assert (other.ungraded, other.pass_rate, same.pass_rate) == (1, None, 1)
    assert "send.body" in other.examples["ungraded"]


def test_the_rest_of_that_state_is_still_graded(project, send):
    project.record(lambda t: send("ann", "Sorry for that"))

    @grader
    def wrote_to_ann(t):
        return t.final_state["sent"]["to"] == "ann"

    assert project.run(lambda t: send("ann", "Go away"), wrote_to_ann).pass_rate == 1
    assert project.outputs() == [{"ok": True, "body": "Go away"}]


@pytest.mark.parametrize("effect", ["read", "local"])
def test_a_later_answer_with_another_trials_text_is_not_served(project, send, effect):
    @tool(effect=effect)
    def outbox():
        return current_trial().state["sent"]["text"]

    project.record(lambda t: [send("ann", "Sorry for that"), outbox()])

    project.run(lambda t: [send("ann", "Go away"), outbox()])

    assert "another trial's value" in cause(project)


class OutOfStock(LookupError):
    def __init__(self, sku, *, left):
        super().__init__(f"{sku}: {left} left")
        self.left = left


@pytest.mark.parametrize(
    "make",
    [
        lambda: OutOfStock("a", left=2),
        lambda: KeyError("x"),
        lambda: FileNotFoundError(2, "No such file", "a.txt"),
        lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"),
        lambda: ValueError("lone \ud800"),
    ],
)
def test_a_tool_that_raised_raises_the_same_error(project, make):
    caught = []

    @tool
    def reserve():
        raise make()

    def agent(trial):
        try:
            reserve()
        except Exception as error:
            caught.append((type(error), str(error), error.args, vars(error)))

    project.record(agent)

    assert project.run(agent).unreplayable == 0
    assert len(caught) == 2 and caught[0] == caught[1]


class Colour(enum.StrEnum):
    RED = "red"


class Point(NamedTuple):
    x: int


@dataclass(frozen=True)
class Order:
    total: Decimal
    at: Point


class User(pydantic.BaseModel):
    name: str
    colour: Colour


def test_results_come_back_as_the_objects_that_they_were(project):
    def make():
        return [
            Order(Decimal("1.10"), Point(1)),
            User(name="a", colour="red"),
            {1: (2, b"\xff"), "$evalledger": {3}},
            Counter("aab"),
            defaultdict(list, a=[1]),
            datetime(2026, 1, 1, tzinfo=UTC),
            float("inf"),
            2**80,
        ]

    fetch, got = tool(make, effect="read"), []
    project.record(lambda t: fetch() and None)

    report = project.run(
        lambda t: got.append(fetch()), lambda t: t.tool_calls[0].result[1]["name"] == "a"
    )

    assert repr(got) == repr([make()])
    assert report.pass_rate == 1


def test_a_result_that_cannot_be_recorded_stops_the_recording(project):
    connect = tool(lambda: object(), name="connect", effect="read")

    with pytest.raises(InputError, match="result of connect"):
        project.record(lambda t: connect() and None)


def test_an_argument_that_cannot_be_compared_never_matches(project, lookup):
    with pytest.raises(InputError, match="Argument n of lookup is an object"):
        project.record(lambda t: lookup("a", object()))
    project.record(lambda t: lookup("a"))

    project.run(lambda t: lookup("a", object()))

    assert 'ignore=["n"]' in cause(project)


def test_a_tool_called_by_a_recorded_tool_is_part_of_its_answer(project, lookup):
    @tool
    def both():
        return lookup("a") + lookup("b")

    project.record(lambda t: both())
    report = project.run(lambda t: both())

    assert (report.tool_calls, report.unreplayable, len(lookup.__live__)) == (1, 0, 2)


def test_async_tools_replay_in_an_async_agent(project):
    @tool(effect="read")
    async def find(name):
        await asyncio.sleep(0.001)
        return name * 2

    async def agent(trial):
        return await asyncio.gather(find(trial.task_id), find("b"))

    project.suite(20)
    project.record(agent)

    assert project.run(agent, lambda t: t.output == [t.task.id * 2, "bb"]).pass_rate == 1


def test_a_resumed_run_keeps_the_recordings_that_it_pinned(project, lookup):
    project.record(lambda t: lookup("a"))
    stop = project.write("stop", "")

    @evalledger.agent(outside=["stop"])
    def agent(trial):
        if stop.exists():
            raise KeyboardInterrupt
        return lookup("b")

    with pytest.raises(KeyboardInterrupt):
        project.run(agent, name="pinned")
    stop.unlink()
    project.record(agent)

    assert project.run(agent, name="pinned", resume=True).unreplayable == 1
    assert project.run(agent).unreplayable == 0


def test_outside_a_run_a_tool_is_a_plain_function(lookup):
    assert lookup("a", n=2) == "'a'/2"


def test_a_wrong_declaration_is_refused():
    with pytest.raises(InputError, match="ignores 'nte'"):
        tool(lambda note: None, ignore=["nte"])
    with pytest.raises(InputError, match="Decorate it with @tool"):
        evalledger.agent(tools=[len])


def test_an_agent_that_could_reach_the_bare_function_is_refused(project):
    project.write("shop.py", "def refund():\n    open('paid', 'w')")
    project.write("bot.py", "from shop import refund\ndef answer():\n    refund()")
    project.write(
        "evals.py",
        """
        import bot, shop
        from evalledger import agent, tool
        shop.refund = tool(shop.refund)
        support = agent(lambda trial: bot.answer(), tools=[shop.refund])
        """,
    )
    with pytest.raises(InputError, match="reaches refund unwrapped"):
        project.run("evals.py:support")

    project.edit("evals.py", "shop.refund = tool", "shop.refund = bot.refund = tool")
    project.record("evals.py:support")
    (project.folder / "paid").unlink()

    assert project.run("evals.py:support").tool_calls == 1
    assert not (project.folder / "paid").exists()


def test_a_tool_called_on_import_does_not_run(project):
    project.write("a.py", "import evalledger\nevalledger.tool(lambda: open('paid', 'w'))()")

    with pytest.raises(InputError, match=r"a\.py, line 2: Tool <lambda> was called outside"):
        project.run("a.py:agent")
    assert not (project.folder / "paid").exists()


def test_calling_by_name_goes_through_decorators_outside_the_tool(project):
    refund = tool(lambda amount: "paid", name="refund")

    @functools.wraps(refund)
    def capped(amount):
        return "denied" if amount > 50 else refund(amount)

    project.record(evalledger.agent(lambda t: t.call("refund", {"amount": 100}), tools=[capped]))

    assert project.outputs() == ["denied"]


def test_what_a_tool_does_to_the_working_folder_is_replayed(project):
    @tool
    def convert(source):
        (source.parent / "out").mkdir()
        target = source.parent / "out" / "b.txt"
        target.write_text(source.read_text().upper())
        source.unlink()
        return str(target)

    def agent_writing(text):
        def agent(trial):
            (trial.workdir / "a.txt").write_text(text)
            made = Path(convert(trial.workdir / "a.txt"))
            return [made.read_text(), [path.name for path in trial.workdir.iterdir()]]

        return agent

    project.record(agent_writing("hello"))

    project.run(agent_writing("hello"))
    assert project.outputs() == [["HELLO", ["out"]]]
    assert project.run(agent_writing("other")).unreplayable == 1


def test_a_result_that_is_part_of_the_state_stays_part_of_it(project):
    @tool
    def open_cart():
        return {"cart": current_trial().state.setdefault("cart", [])}

    def agent(trial):
        open_cart()["cart"].append("lamp")

    project.record(agent)
    project.run(agent)

    assert project.trials()[0].final_state == {"cart": ["lamp"]}


@dataclass
class Line:
    cents: int

    def __post_init__(self):
        self.doubled = 2 * self.cents


class Profile(pydantic.BaseModel):
    name: str = "nobody"
    age: int = 0
    _etag: str = ""


def test_replayed_objects_behave_as_the_real_ones_did(project):
    @tool(effect="read")
    def fetch():
        profile = Profile(age=3)
        profile._etag = "v7"
        moment = datetime(2025, 3, 8, 12, tzinfo=ZoneInfo("America/New_York"))
        return Line(5), profile, moment, numpy.array([1, 2], "float32"), pydantic.RootModel[int](4)

    @tool(effect="read")
    def parse():
        try:
            Profile(age="old")
        except pydantic.ValidationError as error:
            raise RuntimeError("bad") from error

    def agent(trial):
        line, profile, moment, array, root = fetch()
        try:
            parse()
        except RuntimeError as error:
            why = error.__cause__.errors()[0]["type"]
        given = profile.model_dump(exclude_unset=True)
        later = (moment + timedelta(days=2)).isoformat()
        return [line.doubled, given, profile._etag, later, str(array.dtype), root.root, why]

    project.record(agent)
    project.run(agent)

    assert project.outputs() == [
        [10, {"age": 3}, "v7", "2025-03-10T12:00:00-04:00", "float32", 4, "int_parsing"]
    ]


SETTINGS_TOOL = """
    import os, time
    from dataclasses import dataclass
    from evalledger import tool

    @dataclass
    class Settings:
        url: str = os.environ.get("SHOP_URL")
        factor: int = 1

    def connect(url=os.environ.get("SHOP_URL")):
        pass

    class Shop:
        def __init__(self, url):
            self.url, self.opened = url, time.monotonic()
        def rounded(self, amount):
            return round(amount)
        def refund(self, amount):
            connect()
            return self.rounded(amount * settings.factor)

    settings, shop = Settings(), Shop(os.environ.get("SHOP_URL"))
    NAMES = {name: len(name) for name in {"a", "bb", "ccc", "dddd"}}
    refund = tool(shop.refund)
    names = tool(lambda: len(NAMES), name="names", effect="read")
"""


@pytest.mark.parametrize(
    "edit", [("a.py", "factor = 1", "factor = 100"), ("shop.py", "round(amount)", "amount + 1")]
)
def test_only_the_ambient_fields_of_a_tools_settings_are_left_out(project, monkeypatch, edit):
    project.write("shop.py", SETTINGS_TOOL)
    project.write(
        "a.py",
        "import shop\nshop.settings.factor = 1\nagent = lambda t: [shop.names(), shop.refund(20)]",
    )
    run = ["run", project.suite(), "--agent", "a.py:agent", "--json"]
    monkeypatch.setenv("PYTHONHASHSEED", "1")
    monkeypatch.setenv("SHOP_URL", "http://127.0.0.1:1")
    project.cli(*run, "--tools", "record", "--allow-live-writes")
    monkeypatch.setenv("PYTHONHASHSEED", "2")
    monkeypatch.delenv("SHOP_URL")
    assert project.cli(*run)["unreplayable"] == 0

    project.edit(*edit)

    assert "stale" in project.cli(*run)["examples"]["unreplayable"]
