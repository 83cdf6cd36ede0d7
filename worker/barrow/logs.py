"""Log lines: readable on a terminal, JSON elsewhere, and inside a job marked with that job."""

import logging
import re
import sys
from typing import Any

import msgspec
import structlog
from structlog.typing import EventDict, Processor

from barrow.config import settings
from barrow.engine.jobs import current_job, current_pipeline
from barrow.redaction import MASK, names_a_password, redact

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def configure() -> None:
    """Send structlog's lines and the standard library's to standard error."""
    level = logging.getLevelNamesMapping()[settings().log_level.upper()]
    enrich: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso"),
        add_job,
        structlog.processors.format_exc_info,
    ]
    render = _Renderer(for_terminal=sys.stderr.isatty())
    structlog.configure(
        processors=[*enrich, render],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    handler = logging.StreamHandler()
    tidy = structlog.stdlib.ProcessorFormatter.remove_processors_meta
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[*enrich, tidy, render]))
    logging.basicConfig(level=level, handlers=[handler], force=True)
    for chatty in ("alembic", "botocore", "httpcore", "httpx", "urllib3"):
        logging.getLogger(chatty).setLevel(logging.WARNING)
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # its warnings repeat a job's own error


def add_job(_logger: object, _level: str, line: EventDict) -> EventDict:
    """A structlog processor that adds the pipeline, and the id and attempt of the running job."""
    if pipeline := current_pipeline.get(None):
        line.setdefault("pipeline", pipeline)
    if job := current_job.get(None):
        line.setdefault("id", job.id)
        line.setdefault("attempt", job.attempt)
    return line


class _Renderer:
    def __init__(self, *, for_terminal: bool) -> None:
        plain = structlog.dev.plain_traceback
        self._console = structlog.dev.ConsoleRenderer(exception_formatter=plain) if for_terminal else None
        self._json = msgspec.json.Encoder().encode

    def __call__(self, logger: Any, level: str, line: EventDict) -> str:
        line = {key: _redacted(key, _plain(value)) for key, value in line.items()}
        if self._console:
            return self._console(logger, level, {key: _inert(value) for key, value in line.items()})
        try:
            return self._json(line).decode()
        except (UnicodeEncodeError, TypeError):  # a lone surrogate, or a key that JSON cannot have
            return self._json({key: _escaped(value) for key, value in line.items()}).decode()


def _plain(value: object) -> object:
    """Only what JSON has, so that every text in it can be found."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    try:
        return msgspec.to_builtins(value, enc_hook=repr)
    except (TypeError, ValueError, RecursionError):
        return str(value)


def _redacted(key: object, value: object) -> object:
    """Before rendering, whose quotes and escapes would hide where a secret ends."""
    if isinstance(key, str) and names_a_password(key) and isinstance(value, str):
        return MASK
    if isinstance(value, dict):
        return {_redacted(None, name): _redacted(name, each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(_redacted(key, each) for each in value)
    return redact(value) if isinstance(value, str) else value


def _escaped(value: object) -> object:
    return value if isinstance(value, int | float) else str(value).encode(errors="backslashreplace").decode()


def _inert(value: object) -> object:
    """Keeps a message's text from steering the terminal."""
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], value) if isinstance(value, str) else value
