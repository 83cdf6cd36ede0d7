"""Loading an assessment's definition from its TOML file."""

import tomllib
from pathlib import Path

import structlog

import barrow
from barrow_domain.reports import definitions
from barrow_domain.reports.definitions import Definition

_MAX_BYTES = 1024 * 1024

log = structlog.get_logger()


def load(path: Path) -> Definition:
    """Check the file, and store it in place of its assessment type's definition. Reports stay as they are."""
    definition = read(path)
    with barrow.transaction() as db:
        definitions.store(db, definition)
    log.info("admin loaded a definition", AssessmentTypeId=definition.assessment_type_id, file=str(path))
    return definition


def read(path: Path) -> Definition:
    """Raises ConfigError, naming the file and what is wrong with it."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise barrow.ConfigError(f"{path} is larger than the 1 MiB that a definition may be")
        return barrow.Codec(Definition).convert(tomllib.loads(content.decode("utf-8-sig")))
    except OSError as error:
        raise barrow.ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise barrow.ConfigError(f"{path} is not UTF-8 text: save it as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise barrow.ConfigError(f"{path} is not valid TOML: {error}") from None
    except barrow.BadMessage as error:
        raise barrow.ConfigError(f"{path} is not a valid definition: {error}") from None
