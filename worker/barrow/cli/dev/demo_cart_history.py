"""Three shops send recommendation events, and one of them is not a tenant yet."""

import itertools
import os
import socket
import sys
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

import anyio
import click
import sqlalchemy as sa

import barrow
from barrow.cli.dev import local_sqs
from barrow.cli.dev.children import child
from barrow.cli.dev.folder import free_address
from barrow.cli.dev.sidecar import Sidecar, until
from barrow.pipelines import cart_history
from barrow_domain.cart_history import tenants

NAME = "cart-history"
LACKING = f"{NAME} needs boto3 and moto here: in barrow's folder, run `pip install '.[demo]'`"

_QUEUE = "cart-recommendation-history.fifo"
_TENANTS = ("store_a", "store_b")


def is_installed() -> bool:
    return all(map(find_spec, ["boto3", "moto", "flask", "flask_cors"]))


def private_queue(pipelines: Sequence[str]) -> dict[str, str]:
    """The settings for a queue on loopback. The developer's own AWS settings must not lead elsewhere."""
    if NAME not in [name.lower().replace("_", "-") for name in pipelines]:
        return {}
    if not is_installed():
        raise barrow.ConfigError(LACKING)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ["no_proxy"] = f"127.0.0.1,{os.environ.get('no_proxy', os.environ.get('NO_PROXY', ''))}"
    endpoint = f"http://{free_address()}"
    return {**local_sqs.aws_settings(endpoint), cart_history.QUEUE_VARIABLE: _QUEUE}


@asynccontextmanager
async def serving(settings: dict[str, str], hurry: anyio.Event) -> AsyncIterator[None]:
    """Run the private queue during the block, if the settings have one."""
    if (endpoint := settings.get("AWS_ENDPOINT_URL_SQS")) is None:
        yield
        return
    port = urlsplit(endpoint).port or 0

    async def is_listening() -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True
        return False

    async with child("moto", [sys.executable, "-P", "-m", local_sqs.__name__, str(port)], hurry):
        await until("moto to start", is_listening)
        client = barrow.Sqs(_QUEUE).queue.client
        await anyio.to_thread.run_sync(
            lambda: client.create_queue(QueueName=_QUEUE, Attributes={"FifoQueue": "true"})
        )
        yield


def prepare() -> None:
    with barrow.transaction() as db:
        for name in _TENANTS:
            tenants.add(db, name)


async def show(sidecar: Sidecar) -> None:
    pipeline = cart_history.build()
    with barrow.transaction(read_only=True) as db:
        known = tenants.names(db)
    newcomer = next(name for n in itertools.count(1) if (name := f"new_store_{n}") not in known)
    recommendation = uuid.uuid4()

    async def saved(tenant: str) -> None:
        async def is_saved() -> bool:
            return bool(_rows(tenant, recommendation))

        await until(f"the event of {tenant}", is_saved)
        for row in _rows(tenant, recommendation):
            click.echo(f"  {tenant}, row {row.Id}: {row.EventType} for cart {row.CartId} at {row.Timestamp}")

    async def failures() -> list[barrow.DeadLetter]:
        letters = await anyio.to_thread.run_sync(pipeline.source.dead_letters)
        return [letter for letter in letters if str(recommendation).encode() in letter.body]

    click.secho(f"\nThree shops send cart events to SQS, but {newcomer} is not a tenant.", bold=True)
    senders = enumerate([*_TENANTS, newcomer], 1)
    await pipeline.enqueue_many_async(_event(tenant, cart, recommendation) for cart, tenant in senders)
    for tenant in _TENANTS:
        await saved(tenant)
    await until("the failing message", failures)
    letters = await failures()
    click.echo(f"  barrow dead list {NAME}: {letters[0].error}")

    click.secho(f"\nAn admin adds {newcomer}, and replays its message rather than wait for SQS.", bold=True)
    with barrow.transaction() as db:
        tenants.add(db, newcomer)
    pipeline.source.remove_dead(letters, replay=True)
    await saved(newcomer)


def _event(tenant: str, cart: int, recommendation: uuid.UUID) -> cart_history.CartEvent:
    return cart_history.CartEvent(
        tenant=tenant,
        recommendations_id=recommendation,
        event_type="Requested",
        cart_id=cart,
        customer_id=345,
        code_store="0042",
        timestamp=datetime.now(UTC),
    )


def _rows(tenant: str, recommendation: uuid.UUID) -> list[Any]:
    with barrow.transaction(read_only=True) as db:
        table, options = tenants.locate(db, tenant)
        query = sa.select(table).where(table.c.RecommendationsId == str(recommendation))
        return list(db.execute(query, execution_options=options))
