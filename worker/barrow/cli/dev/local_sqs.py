"""moto's SQS on loopback, so that no AWS account is needed. As a program, it takes the port."""

import io
import json
import logging
import os
import sys
import threading
import time
from collections.abc import Iterable
from typing import Any

_REGION = "us-east-1"
_LOOK_AGAIN_SECONDS = 0.1


def aws_settings(endpoint: str) -> dict[str, str]:
    """What leads boto3 to this endpoint, and to no account, file or metadata service."""
    return {
        "AWS_ENDPOINT_URL_SQS": endpoint,
        "AWS_DEFAULT_REGION": _REGION,
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def serve(port: int) -> None:
    from moto.core import DEFAULT_ACCOUNT_ID
    from moto.moto_server.werkzeug_app import create_backend_app
    from moto.sqs.models import sqs_backends
    from werkzeug import Request, Response
    from werkzeug.serving import make_server

    moto, one_at_a_time = create_backend_app("sqs"), threading.Lock()

    # moto frees a FIFO group only as it passes the last of its messages, and so would deliver that one alone.
    def free_groups() -> None:
        for queue in sqs_backends[DEFAULT_ACCOUNT_ID][_REGION].queues.values():
            queue.pending_messages.difference_update(
                [each for each in queue.pending_messages if each.visible]
            )

    # moto loses messages when calls overlap, and spins in a long poll. So it gets short calls, in turn.
    def application(environ: Any, start_response: Any) -> Iterable[bytes]:
        call = json.loads(Request(environ).get_data() or b"{}")
        ends = time.monotonic() + call.pop("WaitTimeSeconds", 0)
        body = json.dumps(call).encode()
        while True:
            short_call = {**environ, "wsgi.input": io.BytesIO(body), "CONTENT_LENGTH": str(len(body))}
            with one_at_a_time:
                free_groups()
                answer = Response.from_app(moto, short_call, buffered=True)
            if time.monotonic() >= ends or answer.status_code != 200 or b"ReceiptHandle" in answer.data:
                return answer(environ, start_response)
            time.sleep(_LOOK_AGAIN_SECONDS)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", port, application, threaded=True)
    print(f"A stand-in for SQS listens on 127.0.0.1:{port}.", flush=True)
    server.serve_forever()


if __name__ == "__main__":
    serve(int(sys.argv[1]))
