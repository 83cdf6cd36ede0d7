"""moto's SQS on loopback, and its queues as a producer in another language sees them."""

import signal
import sys
import uuid
from functools import cached_property

from barrow.cli.dev import local_sqs
from tests.support.servers import _Server


class SqsServer(_Server):
    ready_line = b"listens on"
    stop_signal = signal.SIGTERM

    def __init__(self):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self):
        self._launch([sys.executable, "-m", local_sqs.__name__, str(self.port)])

    def kill(self):
        self._end(signal.SIGKILL)

    @cached_property
    def client(self):
        import boto3

        return boto3.Session().client("sqs", endpoint_url=self.url)

    def create(self, name, **attributes):
        """A new queue, whose name ends like this one."""
        if name.endswith(".fifo"):
            attributes["FifoQueue"] = "true"
        name = f"{uuid.uuid4().hex[:8]}-{name}"
        url = self.client.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
        return RemoteQueue(self.client, name, url)


class RemoteQueue:
    def __init__(self, client, name, url):
        self.client, self.name, self.url = client, name, url

    def send(self, *bodies, group=None):
        """Gives the MessageIds. On a FIFO queue, each message is a group of its own unless one is named."""
        return [self._send(body, group) for body in bodies]

    def length(self):
        """All that has not been deleted."""
        names = [f"ApproximateNumberOfMessages{kind}" for kind in ("", "NotVisible", "Delayed")]
        found = self.client.get_queue_attributes(QueueUrl=self.url, AttributeNames=names)["Attributes"]
        return sum(map(int, found.values()))

    def purge(self):
        self.client.purge_queue(QueueUrl=self.url)

    def _send(self, body, group):
        unique = uuid.uuid4().hex
        fifo = {"MessageGroupId": group or unique, "MessageDeduplicationId": unique}
        options = fifo if self.name.endswith(".fifo") else {}
        return self.client.send_message(QueueUrl=self.url, MessageBody=body, **options)["MessageId"]
