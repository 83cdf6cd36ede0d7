"""Stands between a worker and moto, and answers some calls as SQS does on a bad day."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx


def error(code, status=400):
    return lambda call: (status, {"__type": f"com.amazonaws.sqs#{code}", "message": code})


class Front:
    """`answers[operation](call)` gives a status and a body, or None to close the connection."""

    def __init__(self, moto_url):
        self.answers, self.calls = {}, []
        front, moto = self, httpx.Client(base_url=moto_url, trust_env=False)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                operation = self.headers["X-Amz-Target"].partition(".")[2]
                answer = front.answers.get(operation)
                front.calls.append((operation, json.loads(body)))
                if answer is None:
                    with suppress(httpx.TransportError):  # moto has stopped, at the end of the tests
                        real = moto.post("/", content=body, headers=dict(self.headers))
                        self.reply(real.status_code, real.content)
                elif made_up := answer(json.loads(body)):
                    self.reply(made_up[0], json.dumps(made_up[1]).encode())

            def reply(self, status, body):
                with suppress(OSError):
                    self.send_response_only(status)
                    self.send_header("Content-Length", str(len(body)))
                    self.send_header("Connection", "close")
                    self.end_headers()
                    self.wfile.write(body)

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def count(self, operation):
        return [name for name, _ in self.calls].count(operation)
