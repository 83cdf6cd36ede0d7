"""A server that seems further away than it is."""

import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


@contextmanager
def delayed(url: str, seconds: float) -> Iterator[str]:
    """A URL for the same loopback server, on which each request arrives `seconds` late."""
    if not seconds:
        yield url
        return
    port = urlsplit(url).port

    class Relay(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection(("127.0.0.1", port)) as server:
                replies = threading.Thread(target=_forward, args=(server, self.request, 0), daemon=True)
                replies.start()
                _forward(self.request, server, seconds)
                replies.join()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads = True
        relay.socket.listen(socket.SOMAXCONN)
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield url.replace(f":{port}/", f":{relay.server_address[1]}/")
        finally:
            relay.shutdown()


def _forward(source: socket.socket, target: socket.socket, delay: float) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 18):
            if delay:
                time.sleep(delay)
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
