"""The `reports` pipeline's own commands."""

from pathlib import Path

import click

from barrow.cli.command import Command, explaining_refusals


@click.group()
def reports() -> None:
    """Assessment reports."""


@reports.command(cls=Command)
@click.argument("file", type=click.Path(path_type=Path))
def load(file: Path) -> None:
    """Load an assessment's definition from a TOML file.

    It replaces the definition of the same assessment type. Finished reports stay as they are.
    """
    from barrow.pipelines.reports import definition_file

    with explaining_refusals():
        definition = definition_file.load(file)
    click.echo(
        f"Loaded assessment type {definition.assessment_type_id}: "
        f"{len(definition.questions)} questions in {len(definition.categories)} categories."
    )
