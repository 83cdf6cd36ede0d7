import sqlite3
import uuid
from contextlib import closing

import pytest
import sqlalchemy

from barrow_domain.reports.definitions import DEMO_FILE


@pytest.fixture(params=["postgres", "sqlite"])
def empty_database(request, tmp_path, monkeypatch):
    """Gives a function that names the tables there are."""
    url = f"sqlite:///{tmp_path / 'empty.db'}"
    if request.param == "postgres":
        server, name = request.getfixturevalue("postgres_server"), f"test_{uuid.uuid4().hex}"
        server.execute(f"create database {name}")
        url = server.url(name)
    monkeypatch.setenv("BARROW_DATABASE_URL", url)
    engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool)
    return lambda: set(sqlalchemy.inspect(engine).get_table_names())


def test_business_tables_are_made_only_on_request(barrow, empty_database):
    barrow("migrate")
    assert "barrow_inbox" in empty_database()
    assert all(name.startswith("barrow_") for name in empty_database())

    assert "Created assessment_records." in barrow("migrate", "--app-tables").stdout
    assert "assessment_records" in empty_database()


def test_several_pods_may_migrate_at_once(spawn, empty_database):
    pods = [spawn("barrow", "migrate", "--app-tables") for _ in range(3)]
    assert [pod.wait(60) for pod in pods] == [0, 0, 0]
    assert sum("Created assessment_records." in pod.output for pod in pods) == 1


def test_sql_changes_nothing_and_prints_a_script_that_works(barrow, tmp_path, monkeypatch):
    monkeypatch.setenv("BARROW_DATABASE_URL", "sqlite:///by-hand.db")
    script = barrow("migrate", "--app-tables", "--sql").stdout
    assert not (tmp_path / "by-hand.db").exists()

    with closing(sqlite3.connect(tmp_path / "by-hand.db")) as db:
        db.executescript(script)
    assert "Created" not in barrow("migrate", "--app-tables").stdout


def test_migrate_needs_a_database(mistake):
    assert "BARROW_DATABASE_URL" in mistake("migrate")


def test_a_command_that_needs_tables_says_to_migrate(mistake, empty_database):
    assert "barrow migrate" in mistake("reports", "load", DEMO_FILE)
