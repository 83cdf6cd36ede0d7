"""What a handler logs and prints, in a real worker."""

import json

import pytest

from tests.support.waiting import eventually

SHOP = """
import logging, logging.config
import barrow

{setup}
log = logging.getLogger("shop.orders")

class Detached:
    def __repr__(self):
        raise RuntimeError

@barrow.pipeline(barrow.RedisList("orders"))
async def orders(job):
    log.debug("looking")
    fields = dict(order=41, event="sale", password="hunter2")
    log.info("paid %s", "redis://:hunter2@cache", extra=fields)
    log.info("odd", extra={{"row": Detached()}})
    try:
        raise OSError("pwd=hunter2 is wrong")
    except OSError:
        log.exception("failed")
    print("printed")
"""


@pytest.fixture
def worker(spawn, redis, tmp_path):
    """A worker that has handled one message, with this code at the top of its module."""

    def start(setup=""):
        (tmp_path / "shop.py").write_text(SHOP.format(setup=setup))
        redis.lpush("orders", "{}")
        process = spawn("barrow", "run", "shop", PYTHONUNBUFFERED="")
        process.wait_for_log("pipeline started")
        eventually(lambda: "printed" in process.output or not process.running)
        process.kill()
        assert "hunter2" not in process.output
        return process

    return start


def test_a_line_keeps_its_extra_fields_and_its_loggers_name(worker):
    process = worker('logging.warning("imported")')
    [line] = process.logs("paid redis://:***@cache", logger="shop.orders", pipeline="orders", attempt=1)
    assert (line["order"], line["extra_event"], line["password"], line["level"]) == (
        41,
        "sale",
        "***",
        "info",
    )
    assert "Detached object" in process.logs("odd")[0]["row"]
    assert "OSError: pwd=***" in process.logs("failed", level="error")[0]["exception"]
    assert process.logs("imported", logger="root")
    assert not process.logs("looking")


def test_a_printed_line_is_in_the_file_before_a_kill(worker):
    assert "printed\n" in worker().output


def test_a_basic_config_of_only_a_level_sets_that(worker):
    assert worker("logging.basicConfig(level=logging.DEBUG)").logs("looking", pipeline="orders")


OWN = {
    "version": 1,
    "formatters": {"own": {"format": "own %(name)s %(message)s"}},
    "handlers": {"file": {"class": "logging.FileHandler", "filename": "own.log", "formatter": "own"}},
    "root": {"handlers": ["file"]},
}


@pytest.mark.parametrize(
    "setup",
    [
        'logging.basicConfig(filename="own.log", format="own %(name)s %(message)s")',
        f"logging.config.dictConfig({json.dumps(OWN)})",
    ],
    ids=["basicConfig", "dictConfig"],
)
def test_a_modules_own_configuration_is_kept_and_gets_no_secret(worker, tmp_path, setup):
    assert not worker(setup).logs("paid")
    written = (tmp_path / "own.log").read_text()
    assert "own shop.orders paid redis://:***@cache\n" in written
    assert "OSError: pwd=***" in written
    assert "hunter2" not in written


def test_a_handler_that_a_module_adds_is_beside_barrows(worker, tmp_path):
    assert worker('logging.root.addHandler(logging.FileHandler("own.log"))').logs("paid")
    assert "paid redis://:***@cache\n" in (tmp_path / "own.log").read_text()
