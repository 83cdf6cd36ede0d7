"""An SQS message's attributes, for when it runs from the table."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("barrow_sqs_messages", sa.Column("headers", sa.Text))
