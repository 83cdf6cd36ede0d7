"""No password, and no value of a statement, is in what an admin sees of an error."""

import sqlalchemy as sa

import barrow
from barrow.engine.outcomes import Dead, Retry
from barrow.engine.threads import in_thread
from tests.support.asynq import alive
from tests.support.operators import until
from tests.support.serving import serving

SECRET = "hunter2"
URL = f"postgresql://shop:{SECRET}@127.0.0.1/shop"
JOB = f"""
import barrow

@barrow.periodic("0 0 29 2 *")
def audit() -> None:
    raise OSError("cannot reach " + URL)

URL = {URL!r}
"""


async def test_a_handlers_secrets_are_not_stored_logged_or_given_to_on_dead(sqlite, source, logs):
    told = []

    @barrow.pipeline(source, retry=barrow.Backoff(0), on_dead=lambda job, error, db: told.append(error))
    def orders(job: barrow.Job[bytes]) -> None:
        try:
            with sqlite.connect() as db:
                db.execute(sa.text("insert into nowhere values (:card)"), {"card": SECRET})
        except sa.exc.DBAPIError as error:
            raise OSError(f"cannot use {URL}") from error

    source.send([b"1"])
    async with serving(orders):
        (letter,) = await until(lambda: in_thread(source.dead_letters), bool)

    assert told == [letter.error] == ["OSError: cannot use postgresql://shop:***@127.0.0.1/shop"]
    assert "insert into nowhere" in letter.traceback
    assert SECRET not in f"{letter} {logs}"


async def test_secrets_that_were_stored_earlier_are_not_shown(sqlite, source, orders, admin):
    source.send([b"1", b"2"])
    async with alive(source) as worker:
        for outcome in (Dead(URL, f"[parameters: ({SECRET!r},)]"), Retry(3600, URL)):
            await worker.upkeep()
            (claim,) = await until(lambda: worker.receive(1), bool)
            await worker.settle([(claim, outcome)])
        await worker.leave()

    (letter,), (delayed,) = [(await admin.page(state))["items"] for state in ("dead", "delayed")]
    assert letter["error"] == delayed["error"] == "postgresql://shop:***@127.0.0.1/shop"
    assert letter["traceback"] == "[parameters: ***]"


async def test_a_periodic_jobs_stored_error_is_shown_without_its_password(redis, publish, admin):
    audit = barrow.periodic("0 0 29 2 *", name="audit")(lambda: None)
    publish(audit=audit)
    audit.timetable.note(Dead(URL))
    (schedule,) = await admin.periodic()
    assert schedule["lastRun"]["error"] == "postgresql://shop:***@127.0.0.1/shop"


def test_a_commands_traceback_has_no_password(redis, spawn, tmp_path):
    (tmp_path / "shop.py").write_text(JOB)
    command = spawn("barrow", "trigger", "audit", BARROW_PIPELINES="shop:audit")
    assert command.wait() == 1
    assert "cannot reach postgresql://shop:***@" in command.output
    assert SECRET not in command.output
