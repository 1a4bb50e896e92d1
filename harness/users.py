"""The person whom an agent serves in a task of several turns: scripted, or played by a model."""

from collections.abc import Callable, Mapping
from typing import Any

from evalledger.ledger.errors import InputError
from evalledger.ledger.values import dumps
from evalledger.models.calling import complete
from evalledger.replay.context import speaker
from evalledger.replay.session import Session

DONE = "[[DONE]]"
_BRIEF = f"""You play a person who is talking to an assistant. This is your situation:

{{}}

Write only that person's next message, in their own words. Tell the assistant things as they become
relevant, not all at once, and make up no fact that the situation does not give you. Once there is
nothing more to ask or to wait for, reply with {DONE} and nothing else."""


UserModel = str | Mapping[str, Any]  # A name, or litellm's settings with "model" among them.


def check_user_model(given: object, sampling: Mapping[str, Any]) -> None:
    """`sampling` is the agent's own."""
    name = given.get("model") if isinstance(given, Mapping) else given
    if given is not None and not (name and isinstance(name, str)):
        raise InputError(
            'user_model names no model. Give a name, or settings for litellm: {"model": NAME, ...}.'
        )
    if isinstance(given, str) and (own := sorted({"api_base", "base_url"} & sampling.keys())):
        raise InputError(
            f"The agent has its own {own[0]}, which the user's calls would not go to. Write "
            f'user_model={{"model": "{given}", "{own[0]}": ...}}, or just {{"model": "{given}"}} '
            "for the provider's usual address."
        )


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else dumps(value).decode()


class User:
    def __init__(
        self,
        session: Session,
        message: Callable[[str, Any], None],
        opening: Any,
        part: str | list[str] | None,
        model: UserModel | None,
    ) -> None:
        self._session, self._message = session, message
        self._model = {"model": model} if isinstance(model, str) else model
        self._lines = iter(part if isinstance(part, list) else ())
        self._heard: list[dict[str, Any]] = []
        if isinstance(part, str):
            self._heard = [
                {"role": "system", "content": _BRIEF.format(part)},
                {"role": "user", "content": "How can I help?"},
                {"role": "assistant", "content": as_text(opening)},
            ]

    def say(self, text: Any) -> str | None:
        """Say something to the user. Returns their reply, or None once they have left."""
        self._message("assistant", text)
        reply = self._played(as_text(text)) if self._heard else next(self._lines, None)
        if reply is not None:
            self._message("user", reply)
        return reply

    async def say_async(self, text: Any) -> str | None:
        """As `say`, without holding up the event loop while a model plays the user."""
        import asyncio

        return await asyncio.to_thread(self.say, text) if self._heard else self.say(text)

    def _played(self, text: str) -> str | None:
        if self._model is None:
            self._session.abort(
                InputError(
                    "A task's `user` is text, so a model must play them. Give the agent "
                    "user_model=..., or write the user's replies as a list."
                )
            )
        self._heard.append({"role": "user", "content": text or "(The assistant says nothing.)"})
        token = speaker.set("user")
        try:
            reply = str(complete(messages=self._heard, **self._model).get("content") or "").strip()
        except Exception as error:  # Whatever went wrong, the agent did not do it.
            self._session.provider_failed(error)
        finally:
            speaker.reset(token)
        if not reply:
            self._session.break_off(f"{self._model['model']}, which plays the user, said nothing.")
        self._heard.append({"role": "assistant", "content": reply})
        if DONE in reply:
            self._heard = []
            return reply.replace(DONE, "").strip() or None
        return reply
