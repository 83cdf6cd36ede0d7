"""The arguments and options that the commands about queues share."""

from contextlib import suppress
from typing import Any

import click

import barrow

pipeline_argument = click.argument("name", metavar="PIPELINE")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
page_option = click.option(
    "--page", type=click.IntRange(1, 2**31 - 1), default=1, metavar="N", help="Which page."
)
page_size_option = click.option(
    "--page-size", type=click.IntRange(1, 1000), default=20, metavar="N", help="How many on a page."
)


def queue_named(name: str) -> "barrow.Pipeline[Any]":
    """A pipeline, or the queue of a periodic job's runs."""
    from barrow import catalog

    with suppress(barrow.ConfigError):
        return catalog.find_periodic(name).pipelines()[0]
    return catalog.find(name)
