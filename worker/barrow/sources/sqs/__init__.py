"""Amazon SQS, FIFO or standard. What SQS cannot remember is kept in the database, if there is one."""

from barrow.sources.sqs.source import Sqs

__all__ = ["Sqs"]
