"""Just enough of SQS to drain a queue of one-message groups, as fast with a long backlog as with a short."""

import json
import queue
import threading
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from barrow.cli.dev.local_sqs import aws_settings
from barrow.pipelines.cart_history import QUEUE_VARIABLE

_CALL_SECONDS = 0.02


class Server(ThreadingHTTPServer):
    """A message comes again only if it is handed back, so a side that leaves one undeleted never finishes."""

    request_queue_size = 128

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        endpoint = f"http://127.0.0.1:{self.server_port}"
        self.settings = {**aws_settings(endpoint), QUEUE_VARIABLE: f"{endpoint}/1/carts.fifo"}
        self._waiting: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._bodies: dict[str, str] = {}
        self._receives: Counter[str] = Counter()

    @property
    def unsettled(self) -> int:
        return len(self._bodies)

    def answer(self, operation: str, call: dict[str, Any]) -> dict[str, Any]:
        if operation == "SendMessageBatch":  # filling the queue is not timed
            for entry in call["Entries"]:
                self._add(entry["MessageBody"])
            return _all_successful(call)
        time.sleep(_CALL_SECONDS)
        match operation:
            case "ReceiveMessage":
                return {"Messages": self._take(call["MaxNumberOfMessages"], call["WaitTimeSeconds"])}
            case "DeleteMessageBatch":
                for entry in call["Entries"]:
                    self._bodies.pop(entry["ReceiptHandle"], None)
                return _all_successful(call)
            case "ChangeMessageVisibilityBatch":
                for entry in call["Entries"]:
                    if entry["VisibilityTimeout"] == 0:
                        self._waiting.put(entry["ReceiptHandle"])
                return _all_successful(call)
            case "GetQueueAttributes":
                return {"Attributes": {"QueueArn": "arn:aws:sqs:us-east-1:0:carts", "CreatedTimestamp": "0"}}
        raise ValueError(f"a drain has no use for {operation}")

    def handle_error(self, *_: object) -> None:
        """Workers are killed in mid-call."""

    def _add(self, body: str) -> None:
        name = str(uuid.uuid4())
        self._bodies[name] = body
        self._waiting.put(name)

    def _take(self, count: int, wait: float) -> list[dict[str, Any]]:
        taken: list[dict[str, Any]] = []
        with suppress(queue.Empty):
            while len(taken) < count:
                taken.append(self._deliver(self._waiting.get(timeout=0 if taken else wait)))
        return taken

    def _deliver(self, name: str) -> dict[str, Any]:
        self._receives[name] += 1
        system = {"MessageGroupId": name, "ApproximateReceiveCount": str(self._receives[name])}
        return {"MessageId": name, "ReceiptHandle": name, "Body": self._bodies[name], "Attributes": system}


def _all_successful(call: dict[str, Any]) -> dict[str, Any]:
    return {"Successful": [{"Id": entry["Id"]} for entry in call["Entries"]], "Failed": []}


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
