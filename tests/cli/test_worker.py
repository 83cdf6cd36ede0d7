import pytest

pytestmark = pytest.mark.usefixtures("shop")


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_run_handles_messages_until_sigterm(spawn, redis, backend):
    redis.lpush("emails", '{"order_id":7}')
    worker = spawn("barrow", "run", "shop:emails", "--backend", backend, BARROW_PIPELINES="reports")
    worker.wait_for_output("emailed 7")
    assert worker.stop() == 0


def test_run_names_a_module_that_is_not_there(mistake):
    assert "shpo" in mistake("run", "shpo:emails")


def test_run_says_to_migrate_when_tables_are_missing(barrow, redis, monkeypatch):
    monkeypatch.setenv("BARROW_DATABASE_URL", "sqlite:///empty.db")
    errors = barrow("run", "reports", status=1).stderr
    assert "barrow migrate" in errors.splitlines()[-1]
    assert "Traceback" not in errors


def test_trigger_runs_a_periodic_job_and_waits_for_it(barrow, tmp_path):
    assert barrow("trigger", "shop:stocktake").stdout == "Ran stocktake.\n"
    assert (tmp_path / "counted").exists()


def test_trigger_fails_when_the_job_does(barrow):
    assert "the books do not balance" in barrow("trigger", "shop:audit", status=1).stderr


def test_every_command_takes_a_module_for_all_that_it_declares(spawn, barrow, redis, monkeypatch):
    monkeypatch.setenv("BARROW_PIPELINES", "shop")
    barrow("enqueue", "emails", stdin='{"order_id": 7}')
    worker = spawn("barrow", "run")
    worker.wait_for_output("emailed 7")
    for name in ("stocktake", "audit"):
        worker.wait_for_log("pipeline started", pipeline=name)
    assert "emails" in barrow("status").stdout
    assert "stocktake" in barrow("periodic").stdout
    assert "audit: list:" in barrow("doctor").stdout
    assert barrow("pause", "audit").stdout == "Paused audit.\n"
    assert worker.stop() == 0
