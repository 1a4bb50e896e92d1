"""What a recorded tool depends on besides its arguments."""

import asyncio

import pytest

import evalledger
from evalledger import tool

SHOP = """
    from contextvars import ContextVar
    from evalledger import tool

    class Client:
        def __init__(self, currency):
            self.currency = currency
        def use(self, currency):
            self.currency = currency
        def price(self):
            return self.currency

    CLIENT, PREFERENCES, CURRENCY = Client("USD"), {"currency": "USD"}, "USD"
    CHOSEN = ContextVar("chosen", default="USD")

    @tool(effect="read")
    def price():
        return [CLIENT.price(), PREFERENCES["currency"], CURRENCY, CHOSEN.get()]

    @tool(effect="local")
    def prefer(currency):
        PREFERENCES["currency"] = currency

    def agent(trial):
        global CURRENCY
        pass
        return price()
"""


@pytest.mark.parametrize(
    ("statement", "named"),
    [
        ('CLIENT.use("JPY")', "CLIENT"),
        ('prefer("JPY")', "PREFERENCES"),
        ('CURRENCY = "JPY"', "CURRENCY"),
        ('CHOSEN.set("JPY")', "CHOSEN"),
    ],
)
def test_a_global_that_the_agent_sets_for_a_tool_is_part_of_the_key(project, statement, named):
    project.write("a.py", SHOP)
    project.record("a.py:agent")
    project.edit("a.py", "pass", statement)

    assert f'outside=["{named}"]' in project.run("a.py:agent").examples["unreplayable"]

    project.record("a.py:agent")
    project.run("a.py:agent")
    assert "JPY" in project.outputs()[0]


def test_a_tool_made_in_mid_trial_is_versioned_by_what_it_holds(project):
    project.write("a.py", SHOP)
    project.edit("a.py", "return price()", 'return tool(Client("EUR").price, effect="read")()')
    project.record("a.py:agent")
    assert project.run("a.py:agent").unreplayable == 0

    project.edit("a.py", "EUR", "JPY")

    assert project.run("a.py:agent").unreplayable == 1


def test_an_agent_that_resets_its_tools_world_replays(project):
    project.write(
        "a.py",
        """
        from evalledger import tool
        WORLD = {"status": "new"}
        get = tool(lambda: WORLD["status"], name="get", effect="read")
        cancel = tool(lambda: WORLD.update(status="cancelled"), name="cancel")
        def agent(trial):
            WORLD["status"] = "active"
            return [get(), cancel(), get()]
        """,
    )
    project.record("a.py:agent", k=3)

    project.run("a.py:agent", k=3)

    assert project.outputs() == [["active", None, "cancelled"]] * 3


@pytest.mark.parametrize("world", ["DB", "STORE.data"])
def test_a_world_that_is_loaded_on_import_and_saved_again_is_not_the_tools_code(project, world):
    project.write("db.json", '{"refunds": []}')
    project.write("rate.json", "1")
    project.write(
        "a.py",
        f"""
        import json, pathlib
        from evalledger import tool
        class Store:
            def __init__(self):
                self.data = json.load(open("db.json"))
            def save(self):
                pathlib.Path("db.json").write_text(json.dumps(self.data))
        DB = json.load(open("db.json"))
        STORE = Store()
        RATE = json.load(open("rate.json"))
        @tool
        def refund():
            {world}["refunds"].append(RATE)
            with open("db.json", "w") as file:
                json.dump({world}, file)
        def agent(trial):
            refund()
        """,
    )
    project.record("a.py:agent")
    assert project.run("a.py:agent").unreplayable == 0

    project.write("rate.json", "100")

    assert "stale, since value RATE changed" in project.run("a.py:agent").examples["unreplayable"]


def test_a_call_that_timed_out_says_so(project):
    @tool(effect="read")
    async def slow():
        await asyncio.sleep(30)

    async def agent(trial):
        try:
            await asyncio.wait_for(slow(), 0.01)
        except TimeoutError:
            return "gave up"

    project.record(agent)

    assert "cancelled before it answered" in project.run(agent).examples["unreplayable"]


def test_a_word_that_was_a_secret_is_not_served_as_a_stand_in(project, monkeypatch):
    engine = tool(lambda: "post" + "gres", name="engine", effect="read")
    agent = evalledger.agent(lambda t: engine())
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    project.record(agent)
    monkeypatch.delenv("DB_PASSWORD")

    assert "Set that variable" in project.run(agent).examples["unreplayable"]


def test_a_tool_that_changes_a_global_which_the_agent_reads_is_not_replayed(project):
    project.write(
        "a.py",
        """
        from evalledger import tool
        CARTS = {}
        @tool
        def login(user):
            CARTS[user] = []
        def agent(trial):
            login("ann")
            return "ann" in CARTS
        """,
    )
    project.record("a.py:agent")

    assert "changes the global CARTS" in project.run("a.py:agent").examples["unreplayable"]


def test_a_setting_among_many_is_part_of_the_key_too(project):
    project.write("a.py", SHOP)
    project.edit("a.py", '{"currency": "USD"}', '{"currency": "USD", **dict.fromkeys(range(200))}')
    project.record("a.py:agent")
    project.edit("a.py", "pass", 'prefer("JPY")')

    assert project.run("a.py:agent").unreplayable == 1
