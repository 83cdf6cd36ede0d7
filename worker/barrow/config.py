"""The BARROW_ environment variables, read and checked in one place."""

import difflib
import os
from typing import Annotated, Any, Literal, get_origin
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from barrow.errors import ConfigError

_YEAR = 365 * 24 * 3600
Seconds = Annotated[float, msgspec.Meta(ge=0, le=_YEAR)]
PositiveSeconds = Annotated[float, msgspec.Meta(gt=0, le=_YEAR)]


def _variable(field: str) -> str:
    return f"BARROW_{field.upper()}"


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """Each field is the variable of the same name, in capitals, after BARROW_."""

    redis_url: str = "redis://127.0.0.1:6379/0"
    database_url: str | None = None
    tables: str | None = None  # barrow_domain.names reads the file
    pipelines: tuple[str, ...] = ("reports",)
    grace_seconds: Seconds = 25
    lease_seconds: Annotated[float, msgspec.Meta(ge=1, le=3600)] = 6
    time_zone: ZoneInfo = ZoneInfo("UTC")
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    job_hook: str | None = None
    worker_bind: str | None = None
    admin_bind: str = "127.0.0.1:8080"
    admin_token: str | None = None
    producer_token: str | None = None

    report_concurrency: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1
    report_retry_delays: tuple[Seconds, ...] = (10, 30, 60)
    report_timeout_seconds: PositiveSeconds = 300
    report_stuck_seconds: Seconds = 600
    report_generator: str | None = None

    commission_queue: str = "commission"

    cart_concurrency: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 16
    cart_visibility_seconds: Annotated[int, msgspec.Meta(ge=2, le=12 * 3600)] = 600

    def __repr__(self) -> str:
        return "Settings(...)"  # the fields hold passwords and tokens


_FIELDS = {_variable(field.name): field for field in msgspec.structs.fields(Settings)}


def settings() -> Settings:
    """The settings as the environment has them now."""
    return Settings(**{field.name: setting(field.name) for field in _FIELDS.values()})


def setting(name: str) -> Any:
    """One field of `settings()`. An empty variable counts as unset."""
    variable = _variable(name)
    text = os.environ.get(variable, "").strip()
    return _parse(variable, text) if text else _FIELDS[variable].default


def is_set(name: str) -> bool:
    return bool(os.environ.get(_variable(name), "").strip())


def mistakes() -> list[str]:
    """What is wrong with each variable, where `settings()` stops at the first."""
    found = []
    for field in _FIELDS.values():
        try:
            setting(field.name)
        except ConfigError as error:
            found.append(str(error))
    return found


def unknown_variables() -> dict[str, str]:
    """Each BARROW_ variable that is no setting, with the setting nearest to it."""
    return {
        name: difflib.get_close_matches(name, _FIELDS, n=1, cutoff=0)[0]
        for name in os.environ
        if name.startswith("BARROW_") and name not in _FIELDS
    }


def _parse(variable: str, text: str) -> Any:
    kind = _FIELDS[variable].type
    value: object = text
    if get_origin(kind) is tuple:
        value = [part.strip() for part in text.split(",") if part.strip()]
    elif get_origin(kind) is Literal:
        value = text.lower()
    try:
        return msgspec.convert(value, kind, strict=False, dec_hook=_time_zone)
    except msgspec.ValidationError as error:
        # Secrets are plain strings, which never fail here, so the value is safe to show.
        raise ConfigError(f"{variable}={text!r} is not valid: {error}") from None


def _time_zone(_: type, name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("expected a time zone such as UTC or Asia/Shanghai") from None
