"""Which values are exchanged between the recorded world and the live one."""

import pytest

from evalledger.ledger.secret_shapes import stand_in_for
from evalledger.ledger.secrets import TrialSecrets, scrubber
from evalledger.ledger.values import TAG, UNKNOWN
from evalledger.replay.answers import Comparer
from evalledger.replay.id_exchange import Unclear
from evalledger.replay.ids import Ids
from evalledger.replay.toolbox import Rules

WRITE, CALL = "POST desk.test/projects/{id}/tickets", "POST desk.test/bulk"
STAMP, LATER = "2025-03-01T10:11:12.5Z", "2025-03-09T08:00:01.2Z"


def learnt(old=None, new=None, also=(), task=None):
    old, new, ids = old or {"id": 7}, new or {"id": 31}, Ids()
    ids.note_steady(task)
    ids.learn(WRITE, [*old, *also], {"body": old}, {"body": new})
    return ids


def sent(ids, data, tool=CALL):
    return ids.to_live(tool, {"body": data})["body"]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("took", 12.5, 48.25),
        ("created", "2025-03-01", "2025-03-09"),
        ("created", "2025-03-01T10:00:00Z", "2025-03-09T11:00:00Z"),
        ("wait", "350ms", "20ms"),
        ("count", 3, 4),
        ("tickets", 3, 4),
        ("bytes", 12345678, 12345679),
        ("queue", "first_line", "second_line"),
    ],
)
def test_what_is_no_id_is_exchanged_only_whole_and_under_its_own_name(name, old, new):
    ids = learnt({name: old}, {name: new})
    others = {"refund": old, "note": f"about {old}"}

    assert sent(ids, others | {name: old}) == others | {name: new}


@pytest.mark.parametrize(
    ("old", "new", "given", "expected"),
    [
        (STAMP, LATER, f"since {STAMP}", f"since {LATER}"),
        ("ab+c9w==", "x/y9zQ==", "/tickets/ab%2Bc9w%3D%3D", "/tickets/x%2Fy9zQ%3D%3D"),
        ("abc9w", "x/y9z", "/tickets/abc9w", "/tickets/x%2Fy9z"),
        ("arn:t:a1b2", "arn:t:c3d4", "/t/arn%3at%3aa1b2", "/t/arn%3At%3Ac3d4"),
        ("OPS-7", "OPS-31", "See OPS-7, not OPS-70.", "See OPS-31, not OPS-70."),
        (12345678, 12345679, "a 12345678", "a 12345679"),
    ],
)
def test_a_distinctive_id_is_exchanged_anywhere(old, new, given, expected):
    assert sent(learnt({"id": old}, {"id": new}), {"x": given}) == {"x": expected}


@pytest.mark.parametrize(
    "data",
    [
        {"url": "http://desk.test:80/tickets/7.json"},
        {"url": "/tickets/7:close"},
        {"url": "/tickets/1,7"},
        {"url": "/Tickets(7)"},
        {"next": "/search?ticket_id=7"},
        {"ticket": 7},
        {"ticket": {"id": "7"}},
        {"ticket_ids": "1,7"},
        {"tickets": {"7": "closed"}},
        {"note": "Same as ticket #7."},
        {"note": "Tickets 1, 2 and 7"},
        {"xml": "<ticket>7</ticket>"},
        {"form": 'name="ticket"\r\n\r\n7\r\n'},
    ],
)
def test_a_short_id_is_exchanged_where_the_words_agree(data):
    ids = learnt()

    live = sent(ids, data)

    assert str(live) == str(data).replace("7", "31")
    assert ids.to_recorded(CALL, {"body": live}) == {"body": data}


@pytest.mark.parametrize(
    "data",
    [
        {"amount": 7, "max_tickets": 7, "page_number": "7", "days": 7, "refund": 7.5},
        {"note": "Wait 7 days for 7 lamps, from 2025-07-7 at 7:30. SKU-7"},
        {"customer_id": 7, "url": "http://desk.test:7/api/7/customers/7?limit=7"},
    ],
)
def test_a_number_that_is_evidently_something_else_is_left_alone(data):
    assert sent(learnt(task={"customer": {"id": 7}}), data) == data


@pytest.mark.parametrize(
    "data",
    [
        {"parent": 7},
        {"target": "7"},
        {"ids": "7,1"},
        {"ids": [7]},
        {"id": 7},
        {"url": "/projects/7"},
        {"url": "/7"},
        {"note": "see #7"},
        {"sql": "delete from t where id in (1, 7)"},
    ],
)
def test_any_other_stops_the_trial_with_advice_that_works(data):
    with pytest.raises(Unclear) as stopped:
        sent(learnt(), data)

    advised = str(stopped.value).split('"')[1]
    assert str(sent(learnt(also=[advised]), data)) == str(data).replace("7", "31")


def test_a_field_with_no_noun_can_be_declared_by_its_own_name():
    assert sent(learnt(also=["ids"]), {"ids": "7,1"}) == {"ids": "31,1"}


def test_a_number_that_was_sent_before_the_id_existed_is_something_else():
    ids = Ids()
    sent(ids, {"url": "/projects/7/tickets"})
    ids.learn(WRITE, ["id"], {"id": 7}, {"id": 31})

    assert sent(ids, {"url": "/projects/7/tickets/7"}) == {"url": "/projects/7/tickets/31"}


def test_a_live_id_that_reached_the_trial_is_not_sent_on_as_another():
    ids = learnt()
    ids.to_recorded(CALL, {"parent": 31})

    with pytest.raises(Unclear, match='"parent"'):
        sent(ids, {"ticket": 31})


@pytest.mark.parametrize(
    "text",
    ["Created ticket {}.", "Created. ID: {}", "Opened issue {} in {}0 ms", "/tickets/{}.json"],
)
def test_an_id_is_learnt_from_text(text):
    ids = learnt({"message": text.format(7, 7)}, {"message": text.format(31, 31)})

    assert sent(ids, {"url": "/tickets/7", "n": 70}) == {"url": "/tickets/31", "n": 70}


def test_a_snapshot_loses_only_the_value_that_is_unclear():
    ids = learnt()

    assert ids.snapshot_as_recorded([{"id": 31}]) == [{"id": 7}]
    [issue] = ids.snapshot_as_recorded({"issues": [{"id": 31, "open": True}]})["issues"]
    assert issue["open"] and issue["id"][TAG] == UNKNOWN and '"issues"' in issue["id"]["value"]


def compared(old, new, volatile=()):
    comparer = Comparer(TrialSecrets(scrubber()))
    rules = Rules("write", [], list(volatile), None, "http")
    return comparer.changes(WRITE, rules, old, new), comparer.ids


@pytest.mark.parametrize(
    ("name", "old", "new", "counts"),
    [
        ("location", "/policy/v1", "/policy/v2", True),
        ("x-total-count", "1", "2", True),
        ("content-type", "text/html", "application/json", True),
        ("x-plan", "free", "paid", True),
        ("set-cookie", "lang=en; Max-Age=5", "lang=de; Max-Age=5", True),
        ("set-cookie", "lang=en; Max-Age=5", "lang=en; Max-Age=4", False),
        ("x-ratelimit-remaining", "9", "8", False),
        ("etag", "a", "b", False),
        ("x-shop-call", "9f3a77c1", "0b12ee90", False),
    ],
)
def test_headers_are_compared_unless_they_are_of_the_moment(name, old, new, counts):
    assert bool(compared({"headers": {name: old}}, {"headers": {name: new}})[0]) == counts


@pytest.mark.parametrize("volatile", ["location", "Location", "id"])
@pytest.mark.parametrize(("old", "new"), [("7", "31"), ("9f3a-77c1", "0b12-ee90")])
def test_an_id_is_learnt_from_a_location_that_is_declared(volatile, old, new):
    answers = [{"headers": {"location": f"/issues/{one}"}} for one in (old, new)]
    assert 'volatile=["location"]' in compared(*answers)[0][0]

    changes, ids = compared(*answers, [volatile])

    assert (changes, sent(ids, {"url": f"/issues/{old}"})) == ([], {"url": f"/issues/{new}"})


@pytest.mark.parametrize("text", ["{}", "<input name=csrf value='{}'>"])
def test_what_stands_where_a_credential_stood_is_one(text):
    recorded, live = stand_in_for("old-9f3a77c1"), "new-0b12ee90"

    changes, ids = compared(
        {"a": text.format(recorded), "b": "x"}, {"a": text.format(live), "b": f"x {live}"}
    )

    assert len(changes) == 1 and live not in changes[0]
    assert sent(ids, {"auth": f"Bearer {recorded}"}) == {"auth": f"Bearer {live}"}
