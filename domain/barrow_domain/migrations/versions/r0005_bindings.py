"""Which Redis or SQS queue each address in the other tables stands for, and who wrote each outbox row."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "barrow_bindings",
        sa.Column("queue", sa.Text, primary_key=True),
        sa.Column("state", sa.Text, nullable=False),
    )
    # Both allow NULL, since the release before this one goes on writing rows during an upgrade.
    op.add_column("barrow_outbox", sa.Column("writer", sa.Text))
    op.add_column("barrow_outbox", sa.Column("written_at", sa.Double))
