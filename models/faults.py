"""Who failed a model call: the provider (retry), the set-up (fatal) or the agent (neither)."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from math import isfinite
from typing import Any, Literal, NamedTuple

from evalledger.models.asking import is_from_sdk, is_model_path


class Fault(NamedTuple):
    kind: Literal["retry", "fatal"]
    message: str
    wait_s: float | None = None


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_AGENTS_OWN = _words(
    r"context.(length|window|size)",
    r"prompt is too long",
    r"content.?(filter|policy|management)",
    r"flagged",
    r"policy_violation|bio_policy",
    r"invalid_(prompt|image|base64)|image_(too|parse|file)",
    r"tool_use_failed",
)
_NO_CREDIT = _words(
    r"insufficient.(quota|balance|credits)",
    r"credit balance is too low",
    r"billing_(error|hard_limit|not_active)",
    r"reached your specified (workspace )?API usage limits",
    r"quota.{0,200}PerDay",
    # Google says this of a limit by the minute too.
    r"(?s:\A(?!.*(RESOURCE_EXHAUSTED|google)).*exceeded your current quota)",
)
_BAD_KEY = _words(r"API_KEY_INVALID|invalid_api_key|API key (not valid|expired)|Incorrect API key")
_NO_MODEL = _words(r"model_not_found|invalid.model\b|not a valid model|model identifier is invalid")
_NO_KEY = _words(
    r"Missing (credentials|[\w ]{0,20}API.?Key)",
    r"Could not resolve authentication method",
    r"api_key client option must be set",
    r"Unable to locate credentials",
)
_NO_PROVIDER = _words("LLM Provider NOT provided|Unmapped LLM provider")
_LOST_STATE = _words(r"(item|response|conversation|file|container)s? with id|previous.response")
_GOOGLES_DELAY = re.compile(r'"retryDelay":\s*"([\d.]+)s"')
_LITELLMS_WRAPPING = re.compile(r"^([\w.]+(Error|Exception)(: | - | ))+| Original exception: .*")
_SET_KEY = "Set the provider's API key variable, such as OPENAI_API_KEY or ANTHROPIC_API_KEY."


def is_agents_own(text: str) -> bool:
    return _AGENTS_OWN.search(text) is not None


def reason_in(error: Any) -> str:
    """The provider's own words, on one short line."""
    if isinstance(error, str):
        with suppress(ValueError, RecursionError):
            error = json.loads(error)
    while isinstance(error, dict | list) and error:
        if isinstance(error, list):
            error = error[0]
        elif inner := error.get("error") or error.get("message") or error.get("detail"):
            error = inner
        else:
            break
    return " ".join(str(error).split())[:300]


def _seconds(text: str | None, unit: float = 1) -> float | None:
    try:
        seconds = float(text or "") * unit
    except ValueError:
        return None
    return seconds if isfinite(seconds) and seconds >= 0 else None


def _until(date: str) -> float | None:
    try:
        moment = parsedate_to_datetime(date)
    except (ValueError, OverflowError):
        return None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return max((moment - datetime.now(UTC)).total_seconds(), 0)


def _wait(headers: Mapping[str, str], text: str) -> float | None:
    headers = {name.lower(): value for name, value in headers.items()}
    in_body = _GOOGLES_DELAY.search(text)
    waits = (
        _seconds(headers.get("retry-after-ms"), 0.001),
        _seconds(headers.get("retry-after")),
        _until(headers.get("retry-after", "")),
        _seconds(in_body[1]) if in_body else None,
    )
    return next((wait for wait in waits if wait is not None and wait <= 86400), None)


def _fault(status: int | None, headers: Mapping[str, str], text: str, reason: str) -> Fault | None:
    """`status` is None for a failure before or after the status line."""
    detail = ": ".join(filter(None, (f"HTTP {status}" if status else "", reason.rstrip("."))))

    def fatal(cause: str, next_step: str) -> Fault:
        return Fault("fatal", f"The model provider {cause} ({detail}). {next_step}")

    retry = Fault("retry", f"The model provider failed ({detail}).", _wait(headers, text))
    if status is not None and (status == 408 or status >= 500):
        return retry
    if status == 402 or _NO_CREDIT.search(text):
        return fatal("says that the quota or credit is used up", "Add credit or raise the limit.")
    if status == 429:
        return retry
    if status == 401 or _BAD_KEY.search(text):
        return fatal("refused the API key", "Check the key in the provider's variable.")
    if is_agents_own(text) or _LOST_STATE.search(text):
        return None
    if status == 403:
        return fatal("denied access", "Check that the API key may use this model.")
    if status == 404 or _NO_MODEL.search(text):
        return fatal("does not know the model", "Check the model's name and the base URL.")
    return retry if status is None else None


def fault_of_response(status: int, headers: Mapping[str, str], body: bytes) -> Fault | None:
    """None for a success, and for a request that only the agent can put right."""
    if status < 400:
        return None
    text = body[:20_000].decode(errors="replace")
    return _fault(status, headers, text, reason_in(text))


def _is(error: BaseException, *names: str) -> bool:
    for name in names:
        module, _, kind = name.rpartition(".")
        if isinstance(error, getattr(sys.modules.get(module), kind, ())):
            return True
    return False


def _request(error: BaseException) -> Any:
    with suppress(RuntimeError):  # httpx's property raises where there is none.
        return getattr(error, "request", None)


def _sdk_fault(error: BaseException) -> Fault | None:
    text, body = str(error).partition("\nTraceback")[0], getattr(error, "body", None)
    reason = reason_in(body or _LITELLMS_WRAPPING.sub("", text) or type(error).__name__)
    if _NO_KEY.search(text) or _is(error, "anthropic.CredentialsError"):
        return Fault("fatal", f"The model's client has no API key ({reason}). {_SET_KEY}")
    if _NO_PROVIDER.search(text):
        model = getattr(error, "model", None) or "the model"
        return Fault(
            "fatal",
            f"litellm cannot tell which provider serves {model}. Put the provider in front of the "
            "name, as in openai/NAME or anthropic/NAME.",
        )
    if not _is(error, "openai.APIError", "anthropic.APIError"):
        return None
    # Files, batches and the like are tools. litellm's errors hold a made-up request.
    request = None if type(error).__module__.startswith("litellm") else _request(error)
    if request is not None and not is_model_path(request.url.path):
        return None
    if _is(error, "litellm.JSONSchemaValidationError", "litellm.UnsupportedParamsError"):
        return None
    status = getattr(error, "status_code", None)
    headers = getattr(error, "litellm_response_headers", None) or getattr(
        getattr(error, "response", None), "headers", {}
    )
    made_up = status == 500 and _is(error, "litellm.exceptions.MidStreamFallbackError")
    status = status if isinstance(status, int) and status >= 400 and not made_up else None
    return _fault(status, headers, f"{text} {body or ''}"[:20_000], reason)


def _faults(error: BaseException | None, seen: set[int]) -> Iterator[Fault | None]:
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if _is(error, "openai.OpenAIError", "anthropic.AnthropicError") or (
            type(error) is TypeError and "Could not resolve authentication method" in str(error)
        ):
            yield _sdk_fault(error)
            return
        if _is(error, "httpx.TransportError", "httpx2.TransportError"):  # While reading a stream.
            request = _request(error)
            if request and is_from_sdk(request.headers) and is_model_path(request.url.path):
                yield _fault(None, {}, "", str(error) or type(error).__name__)
        if isinstance(error, BaseExceptionGroup):
            for member in error.exceptions:
                yield from _faults(member, seen)
        error = error.__cause__


def fault_of_error(error: BaseException) -> Fault | None:
    """The fault behind an exception from a model's SDK. Of several, a fatal one counts."""
    return min(filter(None, _faults(error, set())), key=lambda f: f.kind != "fatal", default=None)
