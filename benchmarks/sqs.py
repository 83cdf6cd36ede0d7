"""Just enough of SQS to drain a queue of one-message groups, as fast with a long backlog as with a short."""

import json
import queue
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from barrow.cli.dev.local_sqs import aws_settings
from barrow.pipelines.cart_history import QUEUE_VARIABLE

_CALL_SECONDS = 0.02


class Server(ThreadingHTTPServer):
    """A message is delivered once, so a side that leaves one undeleted never finishes."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        endpoint = f"http://127.0.0.1:{self.server_port}"
        self.settings = {**aws_settings(endpoint), QUEUE_VARIABLE: f"{endpoint}/1/carts.fifo"}
        self._waiting: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._handles: set[str] = set()

    @property
    def unsettled(self) -> int:
        return len(self._handles)

    def answer(self, operation: str, call: dict[str, Any]) -> dict[str, Any]:
        if operation == "SendMessageBatch":  # filling the queue is not timed
            for entry in call["Entries"]:
                self._add(entry["MessageBody"])
            return {"Successful": [], "Failed": []}
        time.sleep(_CALL_SECONDS)
        match operation:
            case "ReceiveMessage":
                return {"Messages": self._take(call["MaxNumberOfMessages"], call["WaitTimeSeconds"])}
            case "DeleteMessageBatch":
                self._handles.difference_update(entry["ReceiptHandle"] for entry in call["Entries"])
                return {"Successful": [{"Id": entry["Id"]} for entry in call["Entries"]], "Failed": []}
            case "GetQueueAttributes":
                return {"Attributes": {}}
        raise ValueError(f"a drain has no use for {operation}")

    def handle_error(self, *_: object) -> None:
        """Workers are killed in mid-call."""

    def _add(self, body: str) -> None:
        name = str(uuid.uuid4())
        attributes = {"MessageGroupId": name, "ApproximateReceiveCount": "1"}
        self._handles.add(name)
        self._waiting.put({"MessageId": name, "ReceiptHandle": name, "Body": body, "Attributes": attributes})

    def _take(self, count: int, wait: float) -> list[dict[str, Any]]:
        taken: list[dict[str, Any]] = []
        with suppress(queue.Empty):
            while len(taken) < count:
                taken.append(self._waiting.get(timeout=0 if taken else wait))
        return taken


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def do_POST(self) -> None:
        call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        body = json.dumps(self.server.answer(self.headers["X-Amz-Target"].partition(".")[2], call)).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


@contextmanager
def serving() -> Iterator[Server]:
    with Server() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
