"""What barrow keeps about commission, beside the application's own table."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    bytewise = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
    op.create_table(
        "barrow_commission_ledger",
        sa.Column("allocation_id", sa.BigInteger, primary_key=True),
        sa.Column("period", bytewise, primary_key=True),
        sa.Column("inherited_count", sa.BigInteger, nullable=False),
        sa.Column("inherited_amount", sa.BigInteger, nullable=False),
        sa.Column("counted_count", sa.BigInteger, nullable=False),
        sa.Column("counted_amount", sa.BigInteger, nullable=False),
    )
    op.create_index(
        "barrow_commission_ledger_period", "barrow_commission_ledger", ["period", "allocation_id"]
    )

    op.create_table(
        "barrow_commission_events",
        sa.Column("event_id", bytewise, primary_key=True),
        sa.Column("period", bytewise, nullable=False),
    )
    op.create_index("barrow_commission_events_period", "barrow_commission_events", ["period"])

    op.create_table(
        "barrow_commission_accepted",
        sa.Column("event_id", bytewise, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.Column("sent_at", sa.Double, nullable=False),
        sa.Column("error", sa.Text),
    )

    op.create_table(
        "barrow_commission_closings",
        sa.Column("period", bytewise, primary_key=True),
        sa.Column("closed_at", sa.Double, nullable=False),
        sa.Column("archived", sa.Boolean, nullable=False),
    )
