"""A TCP proxy on loopback that breaks the network on request."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass

from tests.support.servers import free_port


@dataclass(eq=False)
class _Link:
    client: socket.socket
    server: socket.socket
    silent: bool = False
    losing_reply: bool = False
    passed: bytes = b""  # the last `after` that it carried

    def cut(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Proxy:
    """`with Proxy(server.port) as proxy:` forwards from `proxy.port`."""

    def __init__(self, server_port):
        self.port = free_port()
        self.dropped_replies = 0
        self._server_port = server_port
        self._links = set()
        self._lock = threading.Lock()
        self._refusing = self._silent = False
        self._marker = self._reply_marker = None
        self._after = b""
        self._closing = threading.Event()

    def __enter__(self):
        self._listener = socket.create_server(("127.0.0.1", self.port))
        self._listener.settimeout(0.05)
        self._acceptor = _in_thread(self._accept)
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._acceptor.join()
        self._listener.close()
        self.cut()

    def cut(self):
        """Close the open connections. New ones work."""
        for link in self._links.copy():
            link.cut()

    def refuse(self):
        """Close the open connections, and each new one at once, until `restore`."""
        with self._lock:
            self._refusing = True
            self.cut()

    def go_silent(self):
        """Swallow all bytes, with no reset: for good on the open connections, on new ones until `restore`."""
        with self._lock:
            self._silent = True
            for link in self._links.copy():
                link.silent = True

    def restore(self):
        self._refusing = self._silent = False

    def drop_reply_to(self, marker, after=b""):
        """Deliver the next request that contains `marker`, then close its connection, unanswered.

        With `after`, only on a connection that has since carried a request which contains that.
        """
        for link in self._links.copy():
            link.passed = b""
        self._after, self._marker = after, marker

    def drop_reply_with(self, marker):
        """Close the connection in place of delivering the next reply that contains `marker`."""
        self._reply_marker = marker

    def _accept(self):
        while not self._closing.is_set():
            with suppress(TimeoutError):
                _in_thread(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._server_port)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                if self._refusing:
                    return
                link = _Link(client, server, self._silent)
                self._links.add(link)
            replies = _in_thread(self._forward_replies, link)
            self._forward_requests(link)
            replies.join()
            self._links.discard(link)

    def _forward_requests(self, link):
        with suppress(OSError):
            while data := link.client.recv(65536):
                if link.silent:
                    continue
                with self._lock:
                    if self._after in data:
                        link.passed = self._after
                    if self._marker is not None and self._marker in data and link.passed == self._after:
                        self._marker, link.losing_reply = None, True
                link.server.sendall(data)
        link.cut()

    def _forward_replies(self, link):
        with suppress(OSError):
            while data := link.server.recv(65536):
                with self._lock:
                    if self._reply_marker is not None and self._reply_marker in data:
                        self._reply_marker, link.losing_reply = None, True
                if link.losing_reply:
                    self.dropped_replies += 1
                    break
                if not link.silent:
                    link.client.sendall(data)
        if not link.silent:
            link.cut()


def _in_thread(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
