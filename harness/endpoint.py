"""One trial's endpoint: its tools, its user, its services and its models, for any program."""

import asyncio
import secrets
from collections.abc import Mapping
from contextvars import Context
from functools import partial
from importlib import import_module
from typing import Any
from urllib.parse import unquote, urlsplit

from starlette.requests import ClientDisconnect
from starlette.requests import Request as Incoming
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from evalledger.harness.agents import UnknownTool, as_json
from evalledger.harness.forwarding import PROVIDERS, end_to_end, to_model, to_service
from evalledger.harness.listener import TARGET, App, listener_of, refusal
from evalledger.harness.offers import Offer
from evalledger.identity.loading import describe_error
from evalledger.identity.reads import current_watcher
from evalledger.ledger.errors import InputError
from evalledger.replay.arrivals import apart, arrive
from evalledger.replay.chores import Chores, drive, submit
from evalledger.replay.context import TrialStopped
from evalledger.replay.http_calls import Request
from evalledger.replay.network import ALLOW
from evalledger.replay.session import Session
from evalledger.replay.spelling import parse

_ROUTES = "/mcp, GET /tools, POST /tools/NAME, POST /user, /services/NAME, /openai/v1, /anthropic"


def _json(value: Any) -> Response:
    return Response(as_json(value), media_type="application/json")


class Endpoint:
    services: Mapping[str, str] = {}
    is_a_proxy = False  # Never for a sandbox, which could reach any host through it.

    def __init__(self, session: Session) -> None:
        self._session, self._offer = session, Offer(session.trial)
        self._listener, self._token = listener_of(session.network), secrets.token_hex(16)
        self._watcher = current_watcher.get()
        self._answering: set[asyncio.Task[None]] = set()
        self.port = self._listener.port
        self.url = f"http://127.0.0.1:{self.port}/{self._token}"
        self.proxy_url = f"http://trial:{self._token}@127.0.0.1:{self.port}"
        self._listener.trials[self._token] = self
        session.cleanups.append(self._close)

    def _close(self) -> Chores[None]:
        async def hang_up() -> None:
            del self._listener.trials[self._token]
            for task in self._answering:
                task.cancel()
            await asyncio.gather(*self._answering, return_exceptions=True)

        yield Context().run(submit, hang_up())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._answering.add(task := asyncio.create_task(self._answer(scope, receive, send)))
        task.add_done_callback(self._answering.discard)
        await task

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        current_watcher.set(self._watcher)  # Local tools are the agent's own code.
        try:
            try:
                self._session.admit()
                app = await self._app_for(Incoming(scope, receive))
            except ClientDisconnect:
                return
            except Exception as error:
                self._session.break_off(f"The trial's endpoint broke: {describe_error(error)}")
        except TrialStopped:
            app = refusal(410, "The trial is over.", "TrialStopped")
        await app(scope, receive, send)

    async def _app_for(self, incoming: Incoming) -> App:
        session, target, method = self._session, incoming.scope[TARGET], incoming.method
        path = target.get("path", "").partition("?")[0]
        if path.rstrip("/") == "/mcp":
            return await self._mcp()
        headers = {name: ", ".join(incoming.headers.getlist(name)) for name in incoming.headers}
        url = target.get("url") or target["path"]
        request = Request(method, url, end_to_end(headers), await incoming.body())
        if "url" in target:
            return await self._as_proxy(request)
        if ".." in unquote(path).replace("\\", "/").split("/"):
            return refusal(400, "A path may not hold `..`.")
        match method, *path.split("/")[1:]:
            case "GET", "tools":
                return _json({"tools": await apart(session, self._offer.listing)})
            case "POST", "tools", name:
                return await self._call(unquote(name), request.body.decode(errors="replace"))
            case "POST", "user":
                said = parse(request.body.decode(errors="replace"))
                if not isinstance(said, dict) or "text" not in said:
                    return refusal(400, 'Send JSON such as {"text": "How can I help?"}.')
                reply = await apart(session, partial(session.trial.user.say, said["text"]))
                return _json({"reply": reply})
            case _, "services", name, *_ if name in self.services:
                base, start = self.services[name].rstrip("/"), f"/services/{name}"
                request = request._replace(url=base + url.removeprefix(start))
                links = base, self.url + start
                return await to_service(session, self._listener.for_services, request, links)
        if provider := next(filter(path.startswith, PROVIDERS), None):
            return await to_model(session, self._listener.for_models, provider, request)
        return refusal(404, f"There is no {method} {path}. This endpoint has {_ROUTES}.")

    async def _call(self, name: str, body: str) -> Response:
        arguments = parse(body := body.strip() or "{}")

        def call() -> Response:
            try:
                given = body if arguments is None else arguments
                return _json(drive(self._offer.result(name, given)))
            except Exception as error:
                status = 404 if isinstance(error, UnknownTool) else 422
                return refusal(status, str(error), type(error).__name__)

        return await arrive(self._session, name, call)

    async def _mcp(self) -> App:
        # The SDK takes a second to import, which other trials should not wait for.
        await asyncio.to_thread(import_module, "evalledger.replay.mcp_front")
        from mcp import MCPError

        from evalledger.replay.mcp_front import front, over_http, text_result

        def call(name: str, arguments: dict[str, Any]) -> Any:
            try:
                result = drive(self._offer.result(name, arguments))
            except Exception as error:
                if isinstance(error, MCPError) and not self._offer.is_python(name):
                    raise  # The real server's own protocol error.
                return text_result(str(error), is_error=True)
            if not self._offer.is_python(name):
                return result
            return text_result(result if isinstance(result, str) else as_json(result).decode())

        async def call_tool(given: dict[str, Any]) -> Any:
            name = given["name"]
            return await arrive(self._session, name, partial(call, name, given["arguments"] or {}))

        async def list_tools(given: dict[str, Any]) -> Any:
            return {"tools": await apart(self._session, self._offer.listing)}

        return partial(over_http, front({}, {"tools/list": list_tools, "tools/call": call_tool}))

    async def _as_proxy(self, request: Request) -> Response:
        if not self.is_a_proxy:
            return refusal(403, "This endpoint is no proxy. Declare the host in services=.")
        if request.method == "CONNECT":  # What goes through a tunnel cannot be seen.
            why = (
                f"The agent connects to {urlsplit(request.url).netloc} directly, which cannot be "
                f"recorded. Declare it in services=; or, to leave it live, {ALLOW}."
            )
            if self._session.source.is_live:
                self._session.abort(InputError(why))
            self._session.miss(why)
        return await to_service(self._session, self._listener.for_services, request)
