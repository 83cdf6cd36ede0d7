from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from barrow_domain.reports.tables import generations


def test_the_migrations_make_the_tables_that_the_code_expects(database):
    def about_reports(name, kind, _):
        return kind != "table" or name.startswith("barrow_report_")

    with database.connect() as db:
        context = MigrationContext.configure(db, opts={"include_name": about_reports})
        assert compare_metadata(context, generations.metadata) == []
