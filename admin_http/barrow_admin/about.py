"""What this sidecar serves. No store is asked, so the dashboard can start during an outage."""

from dataclasses import dataclass
from importlib.metadata import version
from typing import Any, Self

import msgspec

from barrow import Periodic, Pipeline, catalog, settings
from barrow.operations import periodic

VERSION = version("barrow")


class Named(msgspec.Struct, frozen=True, rename="camel"):
    name: str
    source: str


class About(msgspec.Struct, frozen=True, rename="camel"):
    version: str
    pipelines: list[Named]
    periodic: list[Named]
    built_in: list[str]


@dataclass(frozen=True)
class Served:
    pipelines: list[Pipeline[Any]]
    periodic: list[Periodic]
    built_in: list[str]

    @classmethod
    def configured(cls) -> Self:
        items = catalog.load()
        # By the setting, not by the pipelines' names: a user's own `shop:reports` is named reports too.
        built_in = list(filter(None, map(catalog.built_in_name, settings().pipelines)))
        return cls([item for item in items if isinstance(item, Pipeline)], periodic.among(items), built_in)

    @property
    def timetables(self) -> list[Pipeline[Any]]:
        """A periodic job's runs are a queue too."""
        return [pipeline for job in self.periodic for pipeline in job.pipelines()]

    def about(self) -> About:
        """The version, and the pipelines and periodic jobs that are served."""
        return About(VERSION, _named(self.pipelines), _named(self.timetables), self.built_in)


def _named(pipelines: list[Pipeline[Any]]) -> list[Named]:
    return [Named(pipeline.name, pipeline.source.address) for pipeline in pipelines]
