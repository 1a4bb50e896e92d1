"""What judges have replied."""

from collections.abc import Iterable

import sqlalchemy as sa

from evalledger.ledger import tables
from evalledger.ledger.database import chunks
from evalledger.ledger.events import JurorReplied
from evalledger.ledger.store import Ledger


def replies(ledger: Ledger, *where: sa.ColumnElement[bool]) -> list[JurorReplied]:
    """Oldest first. `where` is on the replies table."""
    positions = sa.select(tables.replies.c.position).where(*where)
    stored = ledger.in_order(tables.events.c.position.in_(positions), JurorReplied)
    return [each.event for each in stored]


def stored_replies(ledger: Ledger, requests: Iterable[str]) -> dict[str, JurorReplied]:
    """For each request, the first that could be read."""
    c = tables.replies.c
    return {
        reply.request: reply
        for chunk in chunks(requests)
        for reply in reversed(replies(ledger, c.request.in_(chunk), c.verdict.is_not(None)))
    }


def stored_reply(ledger: Ledger, request: str) -> JurorReplied | None:
    return stored_replies(ledger, [request]).get(request)
