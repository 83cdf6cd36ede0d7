"""The cookie of an admin who has signed in.

It is a time, signed with the admin token. So every sidecar with that token accepts it, it needs no store,
and changing the token ends every session.
"""

from itsdangerous import Signer, TimestampSigner
from starlette.requests import HTTPConnection
from starlette.responses import Response

LIFE_SECONDS = 12 * 3600


class SessionCookie:
    def __init__(self, admin_token: str) -> None:
        self._signer = TimestampSigner(admin_token, salt="barrow session")
        # Browsers share cookies between a host's ports, and two deployments may be forwarded to one host.
        self._name = f"barrow_{Signer(admin_token, salt='barrow cookie').get_signature('').hex()[:8]}"

    def is_on(self, request: HTTPConnection) -> bool:
        return self._signer.validate(request.cookies.get(self._name, ""), max_age=LIFE_SECONDS)

    def set(self, request: HTTPConnection, response: Response) -> None:
        # Behind a proxy that ends TLS, only the browser knows the scheme.
        secure = request.headers.get("origin", "").startswith("https:")
        value = self._signer.sign("admin").decode()
        response.set_cookie(self._name, value, LIFE_SECONDS, secure=secure, httponly=True, samesite="lax")

    def clear(self, response: Response) -> None:
        response.delete_cookie(self._name, httponly=True)
