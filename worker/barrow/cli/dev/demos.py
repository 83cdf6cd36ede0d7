"""What `barrow dev` does for each built-in pipeline. Each has a module of its own, and a line here."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import click

import barrow
from barrow.cli.dev import demo_cart_history, demo_commission, demo_reports
from barrow.cli.dev.sidecar import Sidecar

Show = Callable[[Sidecar], Awaitable[None]]


class Demo(NamedTuple):
    prepare: Callable[[], object]  # with or without --demo: loads what the worker cannot start without
    show: Show  # with --demo, once everything runs: sends sample work, and prints what came of it


BUILT_IN = {
    "reports": Demo(demo_reports.prepare, demo_reports.show),
    "commission": Demo(demo_commission.prepare, demo_commission.show),
    "cart-history": Demo(demo_cart_history.prepare, demo_cart_history.show),
}


def installed() -> tuple[str, ...]:
    """The pipelines whose demos can run here."""
    if demo_cart_history.is_installed():
        return tuple(BUILT_IN)
    click.echo(f"Leaving out a demo: {demo_cart_history.LACKING}", err=True)
    return tuple(name for name in BUILT_IN if name != demo_cart_history.NAME)


def among(pipelines: Sequence[str], required: bool) -> list[Demo]:
    found = [demo for name, demo in BUILT_IN.items() if name in pipelines]
    if required and not found:
        raise barrow.ConfigError(
            f"--demo has sample work only for {', '.join(BUILT_IN)}: add that pipeline, or leave out --demo"
        )
    return found
