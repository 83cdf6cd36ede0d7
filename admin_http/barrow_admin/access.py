"""Who is calling. Every path but the probes needs a token, whether or not it has a route."""

from collections.abc import Collection
from enum import IntEnum
from hmac import compare_digest

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

import barrow
from barrow_admin.envelope import Code, failure


class Role(IntEnum):
    """A role may do all that the lower ones may."""

    PRODUCER = 1
    ADMIN = 2


def tokens() -> dict[Role, str]:
    """The tokens that the settings give."""
    settings = barrow.settings()
    if not settings.admin_token:
        raise barrow.ConfigError(
            "BARROW_ADMIN_TOKEN is not set: set it to a long secret, such as `openssl rand -hex 32` prints"
        )
    if settings.producer_token == settings.admin_token:
        raise barrow.ConfigError(
            "BARROW_PRODUCER_TOKEN equals BARROW_ADMIN_TOKEN, so it would open the admin routes: change one"
        )
    given = {Role.ADMIN: settings.admin_token, Role.PRODUCER: settings.producer_token}
    return {role: token for role, token in given.items() if token}


class RequireToken:
    """Middleware that refuses a stranger, and leaves the caller's role in `request.auth`."""

    def __init__(self, app: ASGIApp, tokens: dict[Role, str], open_paths: Collection[str]) -> None:
        self._app = app
        self._tokens = {role: token.encode() for role, token in tokens.items()}
        self._open_paths = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and scope["path"] not in self._open_paths:
            scope["auth"] = self._role(Headers(scope=scope).get("authorization", ""))
            if scope["auth"] is None:
                message = "the token is missing or wrong: send Authorization: Bearer TOKEN"
                app = failure(Code.NO_TOKEN, message, {"WWW-Authenticate": "Bearer"})
        await app(scope, receive, send)

    def _role(self, authorization: str) -> Role | None:
        scheme, _, credentials = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        offered = credentials.strip(" ").encode("latin-1")  # the header's own bytes
        return next((role for role, token in self._tokens.items() if compare_digest(offered, token)), None)
