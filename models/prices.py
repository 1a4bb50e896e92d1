"""What a model call cost. A cost that cannot be known is None, and never a part of the whole."""

import re
from collections.abc import Mapping
from math import isfinite
from typing import TYPE_CHECKING

from evalledger.ledger.values import Record
from evalledger.models.hosts import provider_at
from evalledger.models.price_table import listed, rates_for
from evalledger.models.usage import Usage

if TYPE_CHECKING:  # Every command reads settings, which hold prices, but few read a reply.
    from evalledger.models.asking import Asked
    from evalledger.models.replies import Reply

_VERSION = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d\d-\d{4}|\d\d-\d\d|\d{4}|0\d\d)(?=$|[-:])")
_STATE_THEIR_COST = ("openrouter", "perplexity", "xai")


class Price(Record, frozen=True, forbid_unknown_fields=True):
    """Dollars a million tokens. Without a price of their own, cache tokens cost as input does."""

    input: float
    output: float
    cached_input: float | None = None
    cache_write: float | None = None

    def __post_init__(self) -> None:
        for amount in (self.input, self.output, self.cached_input, self.cache_write):
            if amount is not None and not (isfinite(amount) and amount >= 0):
                raise ValueError(f"A price is {amount}. Give dollars a million tokens, 0 or more")


def _dollars(usage: Usage, price: Price) -> float:
    read, written = usage.cached_tokens, usage.cache_write_tokens
    return (
        max(usage.input_tokens - read - written, 0) * price.input
        + read * (price.input if price.cached_input is None else price.cached_input)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + usage.output_tokens * price.output
    ) / 1e6


def _own_price(asked: "Asked", reply: "Reply", own: Mapping[str, Price]) -> Price | None:
    provider = provider_at(asked.host)
    for name in filter(None, (reply.snapshot, asked.model)):
        keys = [f"{provider}/{name}", name, name.partition("/")[2]]
        # litellm's prefix names a protocol as often as a seller, so it need not fit the host,
        # unless the user tells several sellers apart by it.
        prefixed = [key for key in own if key.partition("/")[2] == name]
        if len({own[key] for key in prefixed}) == 1:
            keys += [k for k in prefixed if not provider or k.startswith(("openai/", provider))]
        if key := next((key for key in keys if key in own), None):
            return own[key]
    return None


def _list_price(asked: "Asked", snapshot: str | None, usage: Usage) -> Price | None:
    names = [snapshot] if snapshot else []
    # The price of the name that was asked for does not hold for another model that answered.
    if not snapshot or _VERSION.sub("", _bare(snapshot)) in _VERSION.sub("", asked.model.lower()):
        names.append(asked.model)
    if not (entry := next(filter(None, (listed(name, asked.host) for name in names)), None)):
        return None
    always_searches = "-search-" in names[0] or entry.get("litellm_provider") == "perplexity"
    if always_searches and "search_context_cost_per_query" in entry:
        return None
    rates = rates_for(entry, usage, asked.host)
    if rates is None or (rates.output is None and usage.output_tokens):
        return None
    write = rates.write
    if usage.long_write_tokens:
        if write is None or rates.long_write is None:
            return None
        share = usage.long_write_tokens / max(usage.cache_write_tokens, usage.long_write_tokens)
        write += (rates.long_write - write) * share
    return Price(
        _a_million(rates.input),
        _a_million(rates.output or 0),
        None if rates.cached is None else _a_million(rates.cached),
        _a_million(write) if write else None,
    )


def _a_million(rate: float) -> float:
    return round(rate * 1e6, 10)


def cost_of(
    asked: "Asked", reply: "Reply", own: Mapping[str, Price]
) -> tuple[float | None, Price | None]:
    """Dollars, and the prices that give them from the reply's counts. There are no prices where
    the call is free or the provider stated the cost."""
    if asked.api == "free":
        return 0.0, None
    if (usage := reply.usage) is None:
        return None, None
    price = _own_price(asked, reply, own)
    if asked.api == "media":  # The table's prices by the token are those of text.
        return (_dollars(usage, price), price) if price else (None, None)
    if price is None and usage.billed is not None and provider_at(asked.host) in _STATE_THEIR_COST:
        return usage.billed, None
    if usage.unpriced or not (price := price or _list_price(asked, reply.snapshot, usage)):
        return None, None
    return _dollars(usage, price), price


def _bare(name: str) -> str:
    return name.rpartition("/")[2].lower()


def is_moving_alias(model: str, snapshot: str | None) -> bool:
    """Whether the provider may point this name at another model tomorrow."""
    model, snapshot = _bare(model), _bare(snapshot or "")
    if model.endswith(("-latest", "@latest")):
        return True
    if not model or _VERSION.search(model) or snapshot.endswith(".gguf"):
        return False
    return _VERSION.search(snapshot) is not None
