from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from barrow_domain.commission.tables import ledger


def test_the_migrations_make_the_tables_that_the_code_expects(database):
    def about_commission(name, kind, _):
        return kind != "table" or name.startswith("barrow_commission_")

    with database.connect() as db:
        context = MigrationContext.configure(db, opts={"include_name": about_commission})
        assert compare_metadata(context, ledger.metadata) == []
