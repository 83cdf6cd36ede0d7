"""Serving one route: check the role, parse, call the operation, render."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
import structlog
import trio
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

import barrow
from barrow_admin.access import Role
from barrow_admin.envelope import Code, Refusal, failure, success
from barrow_admin.routes import Route
from barrow_admin.stores import Store
from barrow_domain.reports import errors as reports

MAX_BODY_BYTES = 1024 * 1024
_THREADS = 8  # for each route, so that one which waits starves no other

_CODES: dict[type, Code] = {
    barrow.BadMessage: Code.BAD_REQUEST,
    barrow.Busy: Code.BUSY,
    barrow.Unavailable: Code.STORE_DOWN,
    reports.InvalidInput: Code.BAD_REQUEST,
    reports.NoRecordIds: Code.NO_RECORD_IDS,
    reports.NoDefinition: Code.NO_DEFINITION,
    reports.RecordNotFound: Code.NO_RECORD,
    reports.WrongStatus: Code.WRONG_STATUS,
    reports.RecordRunning: Code.BUSY,
    reports.ReportNotReady: Code.NO_REPORT_YET,
}

log = structlog.get_logger()


class Endpoint:
    def __init__(
        self, route: Route[Any], role: Role, store: Store, pipelines: Mapping[str, barrow.Pipeline[Any]]
    ) -> None:
        self._route = route
        self._role = role
        self._store = store
        self._pipelines = pipelines
        self._codec = barrow.Codec(route.request)
        self._slots = trio.CapacityLimiter(_THREADS)

    async def serve(self, request: Request) -> Response:
        try:
            if request.auth < self._role:
                raise Refusal(Code.ADMINS_ONLY, "the producer token opens no admin route")
            arguments = self._from_path(request) | msgspec.structs.asdict(await self._parse(request))
            return success(await self._store.call(partial(self._route.operation, **arguments), self._slots))
        except Exception as error:
            return _explain(error, request)

    def _from_path(self, request: Request) -> dict[str, Any]:
        arguments = dict(request.path_params)
        if (name := arguments.pop("name", None)) is not None:
            if name not in self._pipelines:
                known = ", ".join(self._pipelines)
                raise Refusal(Code.NO_QUEUE, f"no queue is named {name!r}: BARROW_PIPELINES gives {known}")
            arguments["pipeline"] = self._pipelines[name]
        return arguments

    async def _parse(self, request: Request) -> msgspec.Struct:
        body = await _read_body(request)
        if self._route.method == "POST":
            return self._codec.decode(body or b"{}")
        # A form sends the filters that were left blank, too.
        return self._codec.convert({name: value for name, value in request.query_params.items() if value})


async def _read_body(request: Request) -> bytes:
    # Starlette has a limit of its own, but answers in plain text.
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise Refusal(Code.TOO_LARGE, "the body is over the limit of 1 MiB")
    except ClientDisconnect:
        raise Refusal(Code.BAD_REQUEST, "the body was cut off") from None
    return bytes(body)


def _explain(error: Exception, request: Request) -> Response:
    if isinstance(error, Refusal):
        return failure(error.code, str(error))
    for kind in type(error).__mro__:
        if kind in _CODES:
            return failure(_CODES[kind], str(error))
    log.error("request failed", method=request.method, path=request.scope["path"], exc_info=error)
    return failure(Code.BUG, "the request failed: the sidecar's log has the cause")
