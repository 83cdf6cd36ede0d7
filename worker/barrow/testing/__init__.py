"""Testing pipelines with no Redis, on a virtual clock."""

from barrow.testing.clock import run

__all__ = ["run"]
