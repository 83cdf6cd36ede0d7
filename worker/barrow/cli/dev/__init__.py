"""`barrow dev`."""

import os
from pathlib import Path

import click

from barrow.cli.command import Command
from barrow.cli.migrate import migrate
from barrow.cli.worker import backend_option


@click.command(cls=Command)
@click.argument("names", metavar="[PIPELINE]...", nargs=-1)
@click.option("--demo", is_flag=True, help="Send sample work through the built-in pipelines, and show it.")
@backend_option
@click.pass_context
def dev(context: click.Context, names: tuple[str, ...], demo: bool, backend: str) -> None:
    """Run a private Redis, SQLite, the worker and the sidecar, until Ctrl-C.

    Their data is kept in ./.barrow, whatever BARROW_REDIS_URL and BARROW_DATABASE_URL say.
    cart-history gets a private SQS too.
    The default for PIPELINE is BARROW_PIPELINES.
    """
    import anyio

    from barrow import catalog, settings
    from barrow.cli.dev import demo_cart_history, demos, folder, stack

    stack.require_redis_server()
    if demo and not os.environ.get("BARROW_PIPELINES"):
        names = names or demos.installed()
    names = names or settings().pipelines
    sqs_settings = demo_cart_history.private_queue(names)
    with folder.occupied(Path(".barrow").resolve(), sqs_settings) as home:
        os.environ.update(home.settings)  # before any module is imported, since it may read them
        home.serve([catalog.full_name(name) for name in names])
        items = catalog.load()
        built_in = demos.among([item.name for item in items], required=demo)
        context.invoke(migrate, app_tables=True)
        for each in built_in:
            each.prepare()
        shows = [each.show for each in built_in if demo]
        anyio.run(stack.run, home, items, backend, shows, backend="trio")
