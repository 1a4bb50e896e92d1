"""List prices, read from the table that litellm ships, without importing litellm."""

import re
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from evalledger.models.hosts import provider_at
from evalledger.models.usage import Json, Usage

_FILE = "model_prices_and_context_window_backup.json"
_INPUT, _WRITE = "input_cost_per_token", "cache_creation_input_token_cost"
_THRESHOLD = re.compile(rf"{_INPUT}_above_(\d+)k_tokens")
_NOT_BY_TOKEN = ("input_cost_per_request", "input_cost_per_query", "input_cost_per_second")
_STANDARD_TIERS = ("", "auto", "default", "standard", "on_demand")


class Rates(NamedTuple):
    """Dollars a token. None where the table has no price."""

    input: float
    output: float | None
    cached: float | None
    write: float | None
    long_write: float | None


@cache
def _table() -> dict[str, msgspec.Raw]:
    spec = find_spec("litellm")
    if (
        spec is None
        or spec.origin is None
        or not (path := Path(spec.origin).parent / _FILE).exists()
    ):
        return {}
    return msgspec.json.decode(path.read_bytes(), type=dict[str, msgspec.Raw])


def _entry(key: str) -> Json:
    entry: Json = msgspec.json.decode(_table().get(key, b"{}"))
    return _entry(entry["alias_of"]) if "alias_of" in entry else entry


def listed(name: str, host: str) -> Json | None:
    """The entry for a model at a host. An unknown host is taken for a gateway to its maker."""
    provider = provider_at(host)
    name = name.removeprefix("models/")
    if name.startswith("ft:"):
        name = ":".join(name.split(":")[:2])
    if provider is None and "/" in name and name not in _table():
        provider, _, name = name.partition("/")
    keys = [f"{provider}/{name}"] if provider else []
    if provider == "bedrock":
        keys.insert(0, f"bedrock/{host.split('.')[1] if '.' in host else ''}/{name}")
    if provider in ("azure", "azure_ai"):  # Either kind of resource serves both catalogues.
        keys += [f"azure/{name}", f"azure_ai/{name}"]
    if entry := next(filter(None, map(_entry, keys)), None):
        return entry
    entry = _entry(name)
    seller = entry.get("litellm_provider", "").removeprefix("text-completion-")
    return entry if seller and seller.startswith(provider or "") else None


def _uplift(entry: Json, usage: Usage, host: str) -> float | None:
    factors = entry.get("provider_specific_entry", {})
    if "fast" in usage.surcharges and "fast" not in factors:
        return None
    uplift: float = 1
    for name in usage.surcharges:
        uplift *= factors.get(name, 1)
    if provider_at(host) == "openai":
        uplift *= entry.get(f"regional_processing_uplift_multiplier_{host.split('.')[0]}", 1)
    elif provider_at(host) == "vertex_ai" and host != "aiplatform.googleapis.com":
        uplift *= entry.get("regional_endpoint_uplift_multiplier", 1)
    return uplift


def _level(entry: Json, usage: Usage) -> str:
    """How the keys end that hold the prices for this length of input and this service tier."""
    # xAI's higher price starts at the threshold, and the others' after it.
    length = usage.input_tokens + (entry.get("litellm_provider") == "xai")
    thresholds = [int(found[1]) for key in entry if (found := _THRESHOLD.fullmatch(key))]
    passed = max((k for k in thresholds if length > k * 1000), default=0)
    tier = str(usage.tier or "").lower().removeprefix("on_demand_")
    tier = "" if tier in _STANDARD_TIERS else "_priority" if tier == "fast" else f"_{tier}"
    return (f"_above_{passed}k_tokens" if passed else "") + tier


def rates_for(entry: Json, usage: Usage, host: str) -> Rates | None:
    """Discounts by time of day are left out, so the rates are never too low."""
    if steps := entry.get("tiered_pricing"):
        entry = entry | next((s for s in steps if usage.input_tokens <= s["range"][1]), steps[-1])
    level, uplift = _level(entry, usage), _uplift(entry, usage, host)
    if uplift is None or _INPUT + level not in entry or any(map(entry.get, _NOT_BY_TOKEN)):
        return None
    output = entry.get("output_cost_per_token")
    if usage.reasoning_tokens and entry.get("output_cost_per_reasoning_token", output) != output:
        return None

    def rate(key: str, follows_input: bool = True) -> Any:
        if key + level in entry:
            return entry[key + level] * uplift
        if follows_input and key in entry and entry.get(_INPUT):
            return entry[key] * rate(_INPUT) / entry[_INPUT]
        return None

    return Rates(
        rate(_INPUT),
        rate("output_cost_per_token", follows_input=False),
        rate("cache_read_input_token_cost"),
        rate(_WRITE),
        rate(f"{_WRITE}_above_1hr") or rate(f"{_WRITE}_above_12hr"),
    )
