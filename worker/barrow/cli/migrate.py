"""`barrow migrate`."""

import click

from barrow.cli.command import Command, explaining_refusals


@click.command(cls=Command)
@click.option("--app-tables", is_flag=True, help="Also create the pipelines' missing business tables.")
@click.option("--sql", is_flag=True, help="Print the SQL for an empty database, and change nothing.")
def migrate(app_tables: bool, sql: bool) -> None:
    """Create and upgrade barrow's own tables.

    Several pods may do this at once. An application's existing table is never altered.
    """
    from alembic.util import CommandError

    import barrow
    from barrow import catalog
    from barrow.database import database
    from barrow_domain import migrations

    items = catalog.load() if app_tables else []
    needed = (table for item in items if isinstance(item, barrow.Pipeline) for table in item.tables)
    tables = [table for table in dict.fromkeys(needed) if not table.name.startswith("barrow_")]
    if sql:
        dialect = database().engine.dialect.name if barrow.settings().database_url else "postgresql"
        click.echo(migrations.upgrade_sql(dialect) + migrations.create_missing_sql(dialect, tables), nl=False)
        return
    database().check()
    fix = "check that BARROW_DATABASE_URL's user may create tables"
    with explaining_refusals(fix), barrow.transaction() as db:
        try:
            migrations.upgrade(db)
        except CommandError as error:
            raise barrow.ConfigError(
                f"{error}: a newer barrow made these tables, so upgrade this one"
            ) from None
        created = migrations.create_missing(db, tables)
        revision = migrations.current_revision(db)
    click.echo(f"barrow's tables are at revision {revision}.")
    for name in created:
        click.echo(f"Created {name}.")
