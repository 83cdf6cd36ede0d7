"""The `commission` pipeline: totals of sales by allocation and month, in which each recharge counts once."""

from barrow.pipelines.commission.operations import Accepted, recharge, stats
from barrow.pipelines.commission.pipeline import build
from barrow.pipelines.commission.totals import Stats

__all__ = ["Accepted", "Stats", "build", "recharge", "stats"]
