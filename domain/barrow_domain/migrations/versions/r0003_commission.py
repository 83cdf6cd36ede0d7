"""What barrow keeps about commission, beside the application's own table."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "barrow_commission_periods",
        sa.Column("period", sa.Text, primary_key=True),
        sa.Column("closed_at", sa.Double),
    )
