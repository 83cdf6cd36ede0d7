"""The `barrow` command. Each subcommand imports what it needs when it runs, so that --help is quick."""

import click

from barrow.cli import migrate, worker


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="barrow")
def main() -> None:
    """A worker for the queues you already have. Settings are BARROW_ environment variables."""


main.add_command(worker.run)
main.add_command(worker.trigger)
main.add_command(migrate.migrate)
