"""Token counts, which every provider splits differently, in one form."""

from typing import Any, NamedTuple

Json = dict[str, Any]


class Usage(NamedTuple):
    input_tokens: int  # Includes those read from and written to a cache.
    output_tokens: int  # Includes reasoning.
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cache_write_tokens: int = 0
    long_write_tokens: int = 0  # Those of the written ones that are kept longer, at a higher price.
    tier: str | None = None  # The service tier, as the provider names it.
    surcharges: tuple[str, ...] = ()  # Anthropic's speed and region.
    unpriced: bool = False  # Whether something was billed that these counts do not cover.
    billed: float | None = None  # Dollars, where the provider states them.


def dig(data: Any, *path: str) -> Any:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _count(data: Any, *path: str) -> int:
    value = dig(data, *path)
    return int(value) if type(value) in (int, float) and 0 <= value < 2**53 else 0


def _billed(usage: Json) -> float | None:
    if ticks := _count(usage, "cost_in_usd_ticks"):  # xAI
        return ticks / 1e10
    cost = dig(usage, "cost", "total_cost") or usage.get("cost")  # Perplexity, OpenRouter
    if not isinstance(cost, int | float) or usage.get("is_byok"):  # Then it is only their fee.
        return None
    return float(cost) if 0 <= cost < 1e9 else None


def from_openai(usage: Json, tier: str | None, generates: bool = True) -> Usage | None:
    """Chat, Responses and embeddings."""
    given, made = ("input", "output") if "input_tokens" in usage else ("prompt", "completion")
    if generates and None in (usage.get(f"{given}_tokens"), usage.get(f"{made}_tokens")):
        return None
    total = _count(usage, "total_tokens")
    inputs = _count(usage, f"{given}_tokens") or (0 if generates else total)
    outputs = _count(usage, f"{made}_tokens")
    of_input, of_output = usage.get(f"{given}_tokens_details"), usage.get(f"{made}_tokens_details")
    reasoning = _count(of_output, "reasoning_tokens") or _count(usage, "reasoning_tokens")
    # xAI and Gemini leave reasoning out of the output, and it shows in the total.
    apart = max(total - inputs - outputs, 0) or (reasoning if reasoning > outputs else 0)
    return Usage(
        inputs,
        outputs + apart,
        _count(of_input, "cached_tokens")
        or _count(usage, "prompt_cache_hit_tokens")
        or _count(usage, "cached_tokens"),
        reasoning or apart,
        _count(of_input, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens"),
        _count(of_input, "cache_write_tokens_details", "ttl_12h_tokens"),
        tier,
        unpriced=bool(
            _count(of_input, "audio_tokens")
            or _count(of_output, "audio_tokens")
            or _count(of_output, "image_tokens")
            or _count(usage, "num_sources_used")
            or _count(usage, "server_tool_use", "web_search_requests")
        ),
        billed=_billed(usage),
    )


def from_anthropic(usage: Json) -> Usage | None:
    if None in (usage.get("input_tokens"), usage.get("output_tokens")):
        return None
    cached = _count(usage, "cache_read_input_tokens")
    written = _count(usage, "cache_creation_input_tokens")
    return Usage(
        _count(usage, "input_tokens") + cached + written,
        _count(usage, "output_tokens"),
        cached,
        _count(usage, "output_tokens_details", "thinking_tokens"),
        written,
        _count(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        usage.get("service_tier"),
        tuple(name for name in (usage.get("speed"), usage.get("inference_geo")) if name),
        unpriced=_count(usage, "server_tool_use", "web_search_requests") > 0
        # The counts above leave out compaction and the turns of other models.
        or any(turn.get("type") != "message" for turn in usage.get("iterations") or ()),
    )


def from_gemini(usage: Json) -> Usage | None:
    if "promptTokenCount" not in usage:
        return None
    inputs = _count(usage, "promptTokenCount") + _count(usage, "toolUsePromptTokenCount")
    thoughts = _count(usage, "thoughtsTokenCount")
    total = _count(usage, "totalTokenCount")
    given, made = (
        {part.get("modality") for part in usage.get(key) or ()}
        for key in ("promptTokensDetails", "candidatesTokensDetails")
    )
    return Usage(
        inputs,
        # Some versions count thoughts among the candidates' tokens; the total has them once.
        total - inputs if total >= inputs else _count(usage, "candidatesTokenCount") + thoughts,
        _count(usage, "cachedContentTokenCount"),
        thoughts,
        tier=usage.get("trafficType") or usage.get("serviceTier"),
        unpriced="AUDIO" in given or bool(made - {"TEXT"}),
    )


def from_bedrock(usage: Json, tier: str | None) -> Usage:
    cached, written = _count(usage, "cacheReadInputTokens"), _count(usage, "cacheWriteInputTokens")
    kept_long = [part for part in usage.get("cacheDetails") or () if part.get("ttl") == "1h"]
    return Usage(
        _count(usage, "inputTokens") + cached + written,
        _count(usage, "outputTokens"),
        cached,
        cache_write_tokens=written,
        long_write_tokens=sum(_count(part, "inputTokens") for part in kept_long),
        tier=tier,
    )


def from_counts(data: Any, inputs: str, outputs: str) -> Usage:
    return Usage(_count(data, inputs), _count(data, outputs))
