"""One type of task on an Asynq queue as a source. keys.lua describes what barrow adds to Asynq's keys."""

from barrow.sources.asynq.source import Asynq

__all__ = ["Asynq"]
