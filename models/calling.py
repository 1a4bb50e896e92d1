"""Calling any provider's model through litellm."""

import os
from collections.abc import Mapping, Sequence
from copy import deepcopy
from importlib import import_module
from typing import Any

TIMEOUT_S = 120
_OFFLINE = {
    "LITELLM_OFFLINE_MODE": "true",  # No header lists or tokenizers from the web.
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # No prices that change during a run.
    "LITELLM_MODE": "PRODUCTION",  # No .env file read on import.
}


def keep_offline() -> None:
    """Make litellm contact nothing but the model. It reads these as it is imported."""
    for name, value in _OFFLINE.items():
        os.environ.setdefault(name, value)


def litellm() -> Any:
    """The module, which takes seconds to import."""
    keep_offline()
    module: Any = import_module("litellm")
    module.suppress_debug_info = True
    return module


def completion(model: str, messages: list[dict[str, Any]], settings: Mapping[str, Any]) -> Any:
    """One attempt, unstreamed. Some of litellm's routes edit what they get, so they get a copy."""
    options = {"timeout": TIMEOUT_S, **settings, "max_retries": 0, "stream": False}
    return litellm().completion(model=model, messages=deepcopy(messages), **options)


def complete(
    model: str,
    messages: list[dict[str, Any]],
    tools: Sequence[dict[str, Any]] = (),
    **sampling: Any,
) -> dict[str, Any]:
    """One attempt at the assistant's next message, as it must be sent back."""
    if tools:
        sampling["tools"] = deepcopy(list(tools))
    response = completion(model, messages, sampling)
    message = response.choices[0].message.model_dump(exclude_none=True, warnings=False)
    extra = message.pop("provider_specific_fields", None) or {}
    message["provider_specific_fields"] = {key: value for key, value in extra.items() if value}
    kept = {key: value for key, value in message.items() if value}
    return {"role": "assistant", "content": message.get("content")} | kept
