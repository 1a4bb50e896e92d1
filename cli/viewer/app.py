"""The viewer as a web app. It answers only its own pages, in a browser on this machine."""

import re
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from urllib.parse import parse_qsl, urlencode

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

import evalledger
from evalledger.api.overview import listed
from evalledger.api.recordings_misses import recordings_misses
from evalledger.cli.viewer.ledger_pages import misses_of, with_misses
from evalledger.cli.viewer.query import Query
from evalledger.cli.viewer.rendering import Page, environment, policy, render
from evalledger.cli.viewer.site import ACTIONS, PAGES
from evalledger.ledger.errors import InputError, StoreError
from evalledger.ledger.runs import Run, select_runs
from evalledger.ledger.sealing import Sealed
from evalledger.ledger.secrets import scrub_text
from evalledger.ledger.watching import Watched

PORT = 8417
_SLOW_TO_IMPORT = ("calibrate", "compare", "explain")
# Any other name may be one that a web page has pointed at this machine.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")


def link(name: str, /, **given: object) -> str:
    asked = urlencode(Query(given).given, errors="replace")
    return f"/{name}?{asked}" if asked else f"/{name}"


def _is_foreign(request: Request) -> bool:
    host, origin = request.headers.get("host", ""), request.headers.get("origin")
    if not _OWN_HOST.fullmatch(host):
        return True
    if request.method == "POST" or origin is not None:
        return origin != f"http://{host}"
    is_embedded = request.headers.get("sec-fetch-dest", "document") != "document"
    return is_embedded and request.headers.get("sec-fetch-site") != "same-origin"


class Viewer:
    def __init__(self, store: Watched) -> None:
        self._store, self._lock = store, threading.RLock()
        self.is_closing = False
        self.app = Starlette(routes=[Route("/{name:path}", self._answer, methods=["GET", "POST"])])

    async def _answer(self, request: Request) -> Response:
        response: Response
        if _is_foreign(request):
            response = PlainTextResponse("Open the viewer at 127.0.0.1 or localhost.", 403)
        else:
            posted = (await request.body()).decode(errors="replace")
            given = dict(request.query_params) | dict(parse_qsl(posted))
            name, is_post = request.path_params["name"], request.method == "POST"
            response = await run_in_threadpool(self.respond, name, given, is_post)
        response.headers["content-security-policy"] = f"{policy()}; frame-ancestors 'none'"
        response.headers["x-content-type-options"] = "nosniff"
        response.headers["referrer-policy"] = "same-origin"
        response.headers["cache-control"] = "no-store"
        return response

    def respond(self, name: str, given: dict[str, str], is_post: bool = False) -> Response:
        store, status = self._store, 200
        with self._lock:
            try:
                store.catch_up()
                if name == "position":
                    return PlainTextResponse(str(store.position))
                if name not in (ACTIONS if is_post else PAGES):
                    status, page = 404, Page("problem", "No such page", {"problem": None})
                elif is_post:
                    onward, asked = ACTIONS[name](store, Query(given))
                    return RedirectResponse(link(onward, **asked), 303)
                else:
                    page = PAGES[name](store, Query(given))
            except (InputError, StoreError) as error:
                status = (
                    403 if type(error) is Sealed else 400 if isinstance(error, InputError) else 503
                )
                page = Page("problem", "That cannot be shown", {"problem": scrub_text(str(error))})
            return HTMLResponse(render(page, link, store.position), status)

    def warm_up(self) -> None:
        """Read each run, newest first, and load what pages need. They are served meanwhile."""
        for chore in takewhile(lambda _: not self.is_closing, self._chores()):
            with suppress(StoreError), self._lock:
                chore()
            time.sleep(0.001)  # A lock is not fair, and a page may be waiting for it.
        self._warm_misses()

    def _warm_misses(self) -> None:
        """They take seconds, so they are worked out apart, where no page waits for them."""
        with suppress(InputError, StoreError):
            with self._lock:
                runs, position = with_misses(self._store)[:3], self._store.position
            for run in (each.info.run for each in runs if not self.is_closing):
                found = recordings_misses(run, ledger=self._store.location)
                with self._lock:
                    self._store.catch_up()
                    if self._store.position == position:
                        misses_of(self._store, run, found)

    def _chores(self) -> Iterator[Callable[[], object]]:
        store, runs = self._store, list[Run]()
        yield lambda: runs.extend(select_runs(store))
        yield from (partial(listed, store, run) for run in runs)
        yield from (partial(getattr, evalledger, name) for name in _SLOW_TO_IMPORT)
        templates = environment().list_templates(["html"])
        yield from (partial(environment().get_template, name) for name in templates)
        yield from (
            partial(self.respond, name, {}) for name in ("history", "recordings", "drift", "plan")
        )


def _bound(port: int | None) -> socket.socket:
    for wanted in (PORT, 0) if port is None else (port,):
        with suppress(OSError, OverflowError):
            return socket.create_server(("127.0.0.1", wanted))
    raise InputError(f"Port {port} is taken or not allowed. Give another --port, or leave it out.")


@contextmanager
def served(store: Watched, port: int | None) -> Iterator[str]:
    """Gives the address."""
    viewer, listener = Viewer(store), _bound(port)
    settings = uvicorn.Config(
        viewer.app, log_config=None, access_log=False, lifespan="off", ws="none"
    )
    server = uvicorn.Server(settings)
    serving = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    warming = threading.Thread(target=viewer.warm_up, daemon=True)
    serving.start()
    warming.start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        server.should_exit = server.force_exit = True
        viewer.is_closing = True
        serving.join()
        warming.join()
        listener.close()
