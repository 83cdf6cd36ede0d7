"""A source's Lua scripts, each behind the code that they share."""

from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from redis.exceptions import NoScriptError

from barrow.engine.source import WorkerInfo
from barrow.sources.redis import Script, reaching

_SHARED = ("join", "beat", "workers")


class Scripts:
    """`package` has keys.lua, prelude.lua, and the scripts claim, settle, recover, promote and leave."""

    def __init__(self, package: str) -> None:
        self._package = package

    def __call__(self, name: str) -> Script:
        return _load(self._package, name)

    def ask(self, key: str, name: str, *arguments: object) -> Any:
        with reaching(key=key) as server:
            return self(name)(server, key, *arguments)

    def run_together(self, server: Any, key: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Each call is a script's name and its arguments. Gives each one's reply, or its error."""
        batch = server.pipeline(transaction=False)
        for name, *arguments in calls:
            batch.evalsha(self(name).sha, 1, key, *arguments)
        return [
            self(name)(server, key, *arguments) if isinstance(reply, NoScriptError) else reply
            for (name, *arguments), reply in zip(calls, batch.execute(raise_on_error=False), strict=True)
        ]

    def workers(self, key: str, kind: str = "") -> list[WorkerInfo]:
        found = self.ask(key, "workers", kind)
        return [WorkerInfo(name.decode(), host.decode(), pid, running) for name, host, pid, running in found]


@cache
def _load(package: str, name: str) -> Script:
    own, shared = files(package), files(__package__)
    last = (shared if name in _SHARED else own) / f"{name}.lua"
    return Script(own / "keys.lua", shared / "prelude.lua", own / "prelude.lua", last)
