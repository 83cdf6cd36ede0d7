"""Testing pipelines with no Redis, on a virtual clock."""

from barrow.testing.clock import run
from barrow.testing.sandboxes import Sandbox, sandbox

__all__ = ["Sandbox", "run", "sandbox"]
