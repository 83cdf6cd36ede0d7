"""The Starlette application: the table's routes behind the token, and the probes."""

from contextlib import suppress
from typing import Any

import trio
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

import barrow
from barrow import catalog
from barrow.database import database
from barrow.database.schema import require_tables
from barrow_admin import access, routes, stores
from barrow_admin.endpoint import Endpoint
from barrow_admin.envelope import Code, failure, success
from barrow_admin.lingering import Linger


class Sidecar:
    """The application, as the settings have it, with what the server must run beside it."""

    def __init__(self) -> None:
        tokens = access.tokens()
        self.pipelines = [item for item in catalog.load() if isinstance(item, barrow.Pipeline)]
        for pipeline in self.pipelines:
            _check(pipeline)
        self.stores = stores.configured()
        self.draining = trio.Event()
        probes = [Route("/livez", self._live), Route("/readyz", self._ready)]
        self.app = Starlette(
            routes=[*probes, *self._api()],
            middleware=[
                Middleware(Linger),
                Middleware(access.RequireToken, tokens, {probe.path for probe in probes}),
            ],
            exception_handlers={404: _no_route, 405: _wrong_method},
        )
        self.app.router.redirect_slashes = False

    def _api(self) -> list[Route]:
        by_name = {pipeline.name: pipeline for pipeline in self.pipelines}
        return [
            Route(
                section.prefix + route.path,
                Endpoint(route, section.role, self.stores[section.store], by_name).serve,
                methods=[route.method],
            )
            for section in routes.sections(self.pipelines)
            for route in section.routes
        ]

    async def _live(self, _: Request) -> Response:
        return success(None)

    async def _ready(self, _: Request) -> Response:
        # No store is asked: without Redis, submitAnswers still works, and must stay reachable.
        return failure(Code.DRAINING, "the sidecar is draining") if self.draining.is_set() else success(None)


def _check(pipeline: barrow.Pipeline[Any]) -> None:
    """Refuse to start for what waiting will not mend. A store that is merely down is no such thing."""
    with suppress(barrow.Unavailable):
        pipeline.source.check()
    if pipeline.tables:
        with suppress(barrow.Unavailable):
            database().check()
            with barrow.transaction(read_only=True) as db:
                require_tables(db, pipeline.tables)


async def _no_route(request: Request, _: Exception) -> Response:
    return failure(Code.NO_ROUTE, f"no route has the path {request.scope['path']}")


async def _wrong_method(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException) and error.headers
    message = f"this route takes {error.headers['Allow']}, not {request.method}"
    return failure(Code.WRONG_METHOD, message, error.headers)
