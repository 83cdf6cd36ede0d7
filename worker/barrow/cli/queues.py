"""The commands that look at queues and steer them."""

from collections.abc import Iterable, Sequence

import click

from barrow.cli.command import Command

_pipeline_argument = click.argument("name", metavar="PIPELINE")
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


@click.command(cls=Command)
@_json_option
def status(as_json: bool) -> None:
    """Show each pipeline's counts, and the live workers."""
    from msgspec.structs import astuple

    from barrow import Pipeline, catalog, operations

    pipelines = [item for item in catalog.load() if isinstance(item, Pipeline)]
    queues, workers = operations.queues(pipelines), operations.workers(pipelines)
    if as_json:
        _print_json({"pipelines": queues, "workers": workers})
        return
    _print_table(["pipeline", "waiting", "running", "delayed", "dead", "paused"], map(astuple, queues))
    click.echo()
    if workers:
        _print_table(["pipeline", "worker", "host", "pid", "running"], map(astuple, workers))
    else:
        click.echo("No worker is running.")


@click.command(cls=Command)
@_pipeline_argument
def pause(name: str) -> None:
    """Stop all workers from taking a pipeline's messages.

    Running jobs finish, and producers can still enqueue.
    """
    from barrow import catalog, operations

    click.echo(f"Paused {operations.pause(catalog.find(name)).name}.")


@click.command(cls=Command)
@_pipeline_argument
def resume(name: str) -> None:
    """Let workers take a paused pipeline's messages again."""
    from barrow import catalog, operations

    click.echo(f"Resumed {operations.resume(catalog.find(name)).name}.")


@click.group()
def dead() -> None:
    """Messages that failed for good."""


@dead.command("list", cls=Command)
@_pipeline_argument
@click.option("--page", type=click.IntRange(1, 2**31 - 1), default=1, metavar="N", help="Which page.")
@click.option(
    "--page-size", type=click.IntRange(1, 1000), default=20, metavar="N", help="How many on a page."
)
@_json_option
def list_dead(name: str, page: int, page_size: int, as_json: bool) -> None:
    """Show dead messages with their errors, newest first. --json adds the tracebacks."""
    from barrow import catalog, operations

    found = operations.dead_messages(catalog.find(name), page, page_size)
    if as_json:
        _print_json(found)
        return
    for message in found.items:
        for label, value in (
            ("id", message.id),
            ("died", message.died_at and f"{message.died_at:%Y-%m-%d %H:%M:%S %Z}"),
            ("attempt", message.attempt),
            ("error", message.error),
            ("body", message.body),
        ):
            click.echo(f"{label:8} {_cell(value)}")
        click.echo()
    more = f" For more, add --page {page + 1}." if page * page_size < found.total else ""
    click.echo(f"{len(found.items)} of {found.total} dead messages.{more}")


def _print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def _print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [[heading.upper() for heading in headings], *([_cell(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def _cell(value: object) -> str:
    """One line of plain text: a message's control characters must not reach the terminal."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    text = "-" if value is None else str(value)
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
