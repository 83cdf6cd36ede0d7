"""`barrow bind`."""

import click

from barrow.cli.command import Command, explaining_refusals


@click.command(cls=Command)
@click.argument("names", metavar="[PIPELINE]...", nargs=-1)
def bind(names: tuple[str, ...]) -> None:
    """Tell the database that the queues have moved to this Redis or SQS.

    Their outbox rows and remembered keys follow, and workers on the old one stop.
    The default for PIPELINE is BARROW_PIPELINES.
    """
    from barrow import catalog
    from barrow.database import database
    from barrow.engine import bindings

    database().check()
    sources = [pipeline.source for item in catalog.load(names) for pipeline in item.pipelines()]
    with explaining_refusals("if a table is missing, run `barrow migrate`"):
        for source in filter(bindings.applies_to, sources):
            click.echo(f"Bound {source.address} to {bindings.confirm(source, force=True).place}.")
