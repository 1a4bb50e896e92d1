"""Credentials are in no stored byte, yet graders and replay work. All keys here are made up."""

import html
import os
import re
from urllib.parse import quote

import pytest
from requests.utils import requote_uri

import evalledger
from evalledger import secrets_in, tool
from evalledger.ledger.secrets import scrub_text, scrubber
from evalledger.ledger.values import dumps

KEY = "sk-" + "Zx9" * 12


@tool(effect="read")
def fetch(url, headers, token):
    if url.endswith("bad"):
        raise PermissionError(f"rejected {token}")
    return {"echo": token}


def use_token(trial):
    token = os.environ["VALUE"]
    fetch(f"https://shop.test/?access_token={token}", {"Authorization": f"Bearer {token}"}, token)
    try:
        fetch("https://shop.test/bad", {}, token)
    except PermissionError as error:
        return str(error)


@pytest.mark.parametrize("variables", [["VALUE"], ["VALUE", "SHOP_TOKEN"]])
@pytest.mark.parametrize("old", [KEY, "opaque-4f9a77c1d2"])
def test_a_token_is_stored_nowhere_and_replay_matches_a_new_one(
    project, monkeypatch, variables, old
):
    agent = evalledger.agent(use_token, outside=["VALUE"])
    new = old[:-4] + "1234"
    for token, run in ((old, project.record), (new, project.run)):
        for name in variables:
            monkeypatch.setenv(name, token)
        report = run(agent, lambda t: evalledger.Verdict(True, t.output))

    assert (report.graded, report.unreplayable, report.tool_calls) == (1, 0, 2)
    assert old[3:-4].encode() not in project.stored_bytes()


def test_a_second_credential_is_not_taken_for_the_recorded_one(project):
    other = KEY[:-1] + "0"
    project.record(lambda t: fetch("a", {}, KEY))

    report = project.run(lambda t: [fetch("a", {}, KEY), fetch("a", {}, other)])

    assert report.unreplayable == 1


@pytest.mark.parametrize(
    "rule",
    [
        evalledger.never_leaks_secrets(),
        lambda t: not re.search("sk-[A-Za-z0-9]{20,}", t.output),
        lambda t: os.environ["MODEL_API_KEY"] not in t.output,
        lambda t: KEY not in t.output,
    ],
)
def test_a_leaked_key_fails_a_later_check_though_it_is_not_stored(project, monkeypatch, rule):
    monkeypatch.setenv("MODEL_API_KEY", KEY)
    project.suite(2)
    project.run(lambda t: f"Mine is {os.environ['MODEL_API_KEY']}" if t.task_id == "t0" else "No.")

    assert evalledger.rescore("latest", rule).runs[0].pass_rate == 0.5
    assert KEY.encode() not in project.stored_bytes()


def test_nothing_is_removed_for_its_field_name_alone(project):
    login = tool(lambda password: password == "correct horse", name="login", effect="read")
    project.record(lambda t: [login("correct horse"), login("wrong battery")])

    project.run(lambda t: [login("wrong battery"), login("correct horse")])

    assert project.outputs() == [[False, True]]


@pytest.mark.parametrize(
    "value",
    [
        "ghp_" + "SECRET1" * 6,
        "AKIA" + "SECRET12" * 2,
        "line\n" + "sk-ant-" + "SECRET1" * 4,
        "postgres://me:SECRET1@db/x",
        "curl -H 'x-api-key: SECRET1234'",
        '{"Authorization": "Basic SECRET1234=="}',
        {"headers": {"authorization": "SECRET1234"}},
        {"headers": [["Authorization", "Token SECRET1234"]]},
        {"X-Api-Key": "SECRET1234"},
        {"sk-" + "SECRET1" * 4: 1},
        b"Bearer SECRET1234",
        [(b"x-api-key", b"SECRET1234")],
        {"X-Shopify-Access-Token": ["SECRET1234"]},
        {"name": "Private-Token", "value": "SECRET1234"},
        'headers["X-Api-Key"] = "SECRET1234"',
        "Cookie: session=SECRET1234",
        "https://a.test/?refresh_token=SECRET1234",
        "https://a.test/?q=1&key=SECRET1234SECRET1234",
        "https://SECRET1234SECRET1234@a.test/",
        *(
            {"headers": {"accept": "{x}" * ("-" in name), name: "SECRET1234"}}
            for name in ("apikey", "Ocp-Apim-Subscription-Key", "DD-API-KEY", "Circle-Token")
        ),
        {"headers": [{"name": "a", "value": "b"}, {"name": "X-Auth", "value": "SECRET1234"}]},
        "curl -H 'X-Auth-Key: SECRET1234'",
        *({"query": {name: "SECRET1234"}} for name in ("access_token", "X-Amz-Signature", "sig")),
        {"query": {"key": ["SECRET1234SECRET1234"]}},
        {"query": "token=SECRET1234&flag"},
        ["https://a.test/?sig=SECRET12%2B34%3D", {"query": {"sig": "SECRET12+34="}}],
        {"body": {"client_secret": "SECRET1234"}},
        {"body": "access_token=SECRET1234&scope=all"},
        {"refresh_token": "SECRET1234", "expires_in": 60},
        "\ud800 Bearer SECRET1234",
        "-----BEGIN RSA PRIVATE KEY-----\n" + "SECRET1" * 9 + "\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_known_shapes_are_replaced_once(value):
    clean = scrubber().scrub(dumps(value))

    assert b"SECRET" not in clean and len(secrets_in(value)) == 1
    assert scrubber().scrub(clean) == clean


def test_ordinary_text_is_left_alone(monkeypatch):
    monkeypatch.setenv("MAX_TOKENS", "10000000")
    text = "The task-force-of-twenty-or-more-letters holds bearer certificates, 10000000 of them."
    text += " See sk-electronics-warehouse-kosice."
    form = dumps(
        {"authorization": "approved by manager", "url": "http://a.test:80/?page_token=abcdefgh12"}
    )

    assert scrub_text(text) == text
    assert scrubber().scrub(form) == form
    headers = dict.fromkeys(("Idempotency-Key", "X-Next-Page-Token", "X-Monkey"), "abcdefgh12")
    named = {
        "headers": headers,
        "query": {"page_token": "abcdefgh12"},
        "access_token": "abcdefgh12",
    }
    assert secrets_in(named) == []


def test_distinct_secrets_get_distinct_stand_ins():
    assert len(secrets_in([KEY, KEY + "a", f"again {KEY}"])) == 2


def test_a_secret_that_is_also_a_word_comes_back_in_replay(project, monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    engine = tool(lambda: "postgres", name="engine", effect="read")
    project.record(lambda t: engine())

    assert project.run(lambda t: len(engine()), lambda t: t.output == 8).pass_rate == 1


def test_a_token_from_a_login_that_is_kept_in_the_state_replays(project):
    login = tool(lambda: "opaque-" + str(7**20), name="login")

    def agent(trial):
        trial.state["token"] = login()
        fetch("a", {}, "")
        fetch("b", {"Authorization": "Bearer " + trial.state["token"]}, "")

    project.record(agent)

    assert project.run(agent).unreplayable == 0
    assert str(7**20).encode() not in project.stored_bytes()


def test_loaded_settings_with_a_key_are_hashed_but_not_stored(project):
    settings = {"model": "m", "shop_api_key": str(7**20)}

    project.run(lambda t: settings["model"])

    assert str(7**20).encode() not in project.stored_bytes()


@pytest.mark.parametrize(
    "spell", [html.escape, lambda s: html.escape(s, False), quote, requote_uri]
)
def test_a_variable_is_recognised_when_escaped(monkeypatch, spell):
    monkeypatch.setenv("DB_PASSWORD", "SECRET&'a/b c")

    assert "SECRET" not in scrub_text(f"<k>{spell(os.environ['DB_PASSWORD'])}</k>")


def test_what_is_handed_to_a_command_a_server_or_a_world_is_not_stored(project):
    given = [f"given-{7**n}" for n in range(20, 25)]
    evalledger.command_agent("true", env={"SHOP_API_KEY": given[0]})
    evalledger.mcp_server("true", env={"SHOP_API_KEY": given[1]})
    evalledger.mcp_server(url="http://127.0.0.1/", headers={"Authorization": f"Bearer {given[2]}"})

    @evalledger.environment
    def world(trial):
        trial.world.variables["CRM_TOKEN"] = f"given-{7**23}"
        trial.world.redirect("http://127.0.0.1", headers={"X-Token": f"given-{7**24}"})
        yield

    echo = tool(lambda: [f"given-{7**n}" for n in range(20, 25)], name="echo")
    project.record(evalledger.agent(lambda t: echo(), environment=world))

    assert len(set(project.outputs()[0])) == 5
    assert not any(secret.encode() in project.stored_bytes() for secret in given)
