"""Which Redis or SQS queue each address in the other tables stands for."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "barrow_bindings",
        sa.Column("queue", sa.Text, primary_key=True),
        sa.Column("token", sa.Text, nullable=False),
        sa.Column("places", sa.JSON, nullable=False),
        sa.Column("rivals", sa.JSON, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
