"""Answering before the request's body has been read, as a refusal does."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send


class DrainRequestBody:
    """Middleware that sends the answer at once, but ends it only after discarding the rest of the body.

    Otherwise Hypercorn closes the connection under a client that is still sending or means to reuse it,
    or waits for ever to hand us the next chunk.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        unread = True

        async def receive_and_note() -> Message:
            nonlocal unread
            message = await receive()
            unread = message.get("more_body", False)
            return message

        async def send_and_drain(message: Message) -> None:
            if unread and message["type"] == "http.response.body" and not message.get("more_body"):
                await send({**message, "more_body": True})
                while unread:
                    await receive_and_note()
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receive_and_note, send_and_drain)
