"""A server that seems further away than it is."""

import select
import selectors
import socket
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

_IDLE_SECONDS = 0.1


@contextmanager
def delayed(url: str, seconds: float) -> Iterator[str]:
    """A URL for the same loopback server, on which each request arrives `seconds` late."""
    if not seconds:
        yield url
        return
    port, stop = urlsplit(url).port, threading.Event()
    assert port
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        relay = threading.Thread(target=_Relay(listener, port, seconds).run, args=[stop])
        relay.start()
        try:
            yield url.replace(f":{port}/", f":{listener.getsockname()[1]}/")
        finally:
            stop.set()
            relay.join()


class _Relay:
    """One thread serves all connections, since a real distance would cost the worker's cores nothing."""

    def __init__(self, listener: socket.socket, port: int, delay: float) -> None:
        self._listener, self._port, self._delay = listener, port, delay
        self._opened = ExitStack()
        self._sockets = self._opened.enter_context(selectors.DefaultSelector())
        self._sockets.register(listener, selectors.EVENT_READ)
        self._requests: deque[tuple[float, socket.socket, bytes]] = deque()  # when each is due, and where

    def run(self, stop: threading.Event) -> None:
        with self._opened:
            self._serve(stop)

    def _serve(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if not (ready := self._sockets.select(0)):
                wait = self._requests[0][0] - time.monotonic() if self._requests else _IDLE_SECONDS
                select.select([self._sockets], [], [], max(0, wait))  # epoll would round up to 1 ms
            for key, _ in ready:
                if key.data:
                    self._read(*key.data)
                else:
                    self._accept()
            while self._requests and self._requests[0][0] <= time.monotonic():
                self._write(*self._requests.popleft()[1:])

    def _accept(self) -> None:
        client, server = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
        for source, target in ((client, server), (server, client)):
            self._opened.enter_context(source).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.register(source, selectors.EVENT_READ, (source, target, source is client))

    def _read(self, source: socket.socket, target: socket.socket, is_request: bool) -> None:
        data = b""
        with suppress(OSError):
            data = source.recv(1 << 16)
        if not data:
            self._sockets.unregister(source)
        if is_request:
            self._requests.append((time.monotonic() + self._delay, target, data))
        else:
            self._write(target, data)

    def _write(self, target: socket.socket, data: bytes) -> None:
        with suppress(OSError):
            if data:
                target.sendall(data)
            else:
                target.shutdown(socket.SHUT_WR)
