"""One text answer from a model, with its tokens and cost."""

from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from evalledger.models.asking import Asked
from evalledger.models.calling import completion, litellm
from evalledger.models.prices import Price, cost_of
from evalledger.models.replies import Reply, read_reply
from evalledger.models.usage import Usage

_ASSUMED_OUTPUT_TOKENS = 150
_CHARACTERS_A_TOKEN = 4


class TooLong(Exception):
    pass


class Answer(NamedTuple):
    text: str
    is_whole: bool
    snapshot: str | None
    usage: Usage | None
    cost_usd: float | None


def _asked(model: str, settings: Mapping[str, Any]) -> Asked:
    return Asked(model, urlsplit(str(settings.get("api_base") or "")).netloc, False)


def _size(messages: list[dict[str, Any]]) -> int:
    return sum(len(message["content"]) for message in messages)


def estimate(
    model: str,
    messages: list[dict[str, Any]],
    settings: Mapping[str, Any],
    prices: Mapping[str, Price],
) -> float | None:
    usage = Usage(_size(messages) // _CHARACTERS_A_TOKEN, _ASSUMED_OUTPUT_TOKENS)
    return cost_of(_asked(model, settings), Reply(None, None, [], usage, None), prices)[0]


def _completion(model: str, messages: list[dict[str, Any]], options: dict[str, Any]) -> Any:
    library = litellm()
    try:
        return completion(model, messages, options)
    except library.ContextWindowExceededError as error:
        raise TooLong(str(error)) from error
    except library.BadRequestError as error:
        if "response_format" not in options or not any(
            word in str(error) for word in ("response_format", "json_schema")
        ):
            raise

    del options["response_format"]  # The prompt asks for the same form.
    return _completion(model, messages, options)


def answer(
    model: str,
    messages: list[dict[str, Any]],
    settings: Mapping[str, Any],
    prices: Mapping[str, Price],
) -> Answer:
    """One attempt. Raises TooLong, or what litellm does."""
    response, asked = _completion(model, messages, dict(settings)), _asked(model, settings)
    reply = read_reply(asked, response.model_dump_json(warnings=False).encode(), "application/json")
    if not (reply.usage and reply.usage.input_tokens):  # litellm makes zeros of a missing count.
        reply = reply._replace(usage=None)
    elif model.startswith("ollama") and reply.usage.input_tokens * 8 < _size(messages):
        raise TooLong("Ollama cut it short. Give the judge a larger num_ctx.")
    is_whole = response.choices[0].finish_reason not in ("length", "content_filter")
    cost = cost_of(asked, reply, prices)[0]
    return Answer(reply.text or "", is_whole, reply.snapshot, reply.usage, cost)
