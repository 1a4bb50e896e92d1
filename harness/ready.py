"""`tool_agent`: a tool-calling agent on litellm, for those who have no loop of their own."""

from contextlib import suppress
from typing import Any

from evalledger.harness.agents import Agent, Tools, Trial, agent, as_json
from evalledger.harness.offers import Offer
from evalledger.harness.users import as_text
from evalledger.ledger.errors import InputError
from evalledger.models.calling import complete
from evalledger.replay.chores import drive
from evalledger.replay.spelling import parse


class TooManySteps(Exception):
    pass


def _answer(offer: Offer, call: dict[str, Any]) -> dict[str, Any]:
    """The model is told of a tool's error, or of its own, and may try something else."""
    name, text = call["function"]["name"], call["function"]["arguments"] or "{}"
    arguments = parse(text)
    try:
        result = drive(offer.call(name, text if arguments is None else arguments))
        content = result if isinstance(result, str) else as_json(result).decode()
    except Exception as error:
        content = f"Error: {error}"
    return {"role": "tool", "tool_call_id": call["id"], "content": content}


def _opening(prompt: str | None, given: Any) -> list[dict[str, Any]]:
    system = [{"role": "system", "content": prompt}] if prompt else []
    with suppress(TypeError, KeyError):
        if isinstance(given, list) and all(message["role"] for message in given):
            return [*system, *given]
    return [*system, {"role": "user", "content": as_text(given)}]


def _as_function(tool: dict[str, Any]) -> dict[str, Any]:
    named = {"name": tool["name"], "description": tool.get("description", "")}
    return {"type": "function", "function": named | {"parameters": tool["inputSchema"]}}


def converse(trial: Trial) -> Any:
    settings, offer = trial._agent, Offer(trial)
    sampling = dict(settings.sampling)
    limit = sampling.pop("max_model_calls")
    tools = list(map(_as_function, offer.listing()))
    messages = _opening(settings.prompt, trial.input)
    for _ in range(limit):
        reply = complete(str(settings.model), messages, tools, **sampling)
        messages.append(reply)
        text, calls = reply.get("content") or "", reply.get("tool_calls")
        if calls:
            if text:
                trial.message("assistant", text)
            messages += [_answer(offer, call) for call in calls]
        elif (heard := trial.user.say(text)) is None:
            return text
        else:
            messages.append({"role": "user", "content": heard})
    raise TooManySteps(f"The agent passed its limit of {limit} steps.")


def tool_agent(
    model: str,
    prompt: str | None = None,
    tools: Tools = (),
    *,
    max_steps: int = 30,
    **settings: Any,
) -> Agent:
    """An agent that calls `model` through litellm, runs the tools that it asks for in the order
    asked, and talks to the task's user. A step is one call to the model.

    `environment` and `user_model` are as for `@agent`. Other settings go to litellm.
    """
    if not isinstance(max_steps, int) or max_steps < 1:
        raise InputError(f"max_steps is {max_steps!r}. Give a whole number from 1 up.")
    return agent(
        converse, model=model, prompt=prompt, tools=tools, max_model_calls=max_steps, **settings
    )
