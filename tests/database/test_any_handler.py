"""Any handler leaves the database as it does in a plain `with engine.begin()` loop, job after job."""

from contextlib import suppress

import anyio
import psycopg
import pytest
import sqlalchemy as sa
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from sqlalchemy import orm
from sqlalchemy.exc import DBAPIError

import barrow
from barrow.sources.memory import Memory
from tests.support.bouncer import PgBouncer
from tests.support.serving import run_until_idle

SCHEMA = """
do $$ begin create role tenant; exception when duplicate_object then end $$;
create table seen (job int, what text, at timestamptz default now());
create table notes (job int primary key, text text);
create table once (n int unique deferrable initially deferred);
create table newest (key int primary key, job int, at timestamptz);
create table owned (job int, tenant text default nullif(current_setting('app.tenant', true), ''));
create table placed (job int);
create schema other create table placed (job int);

alter table owned enable row level security;
create policy own on owned using (tenant = current_setting('app.tenant', true));
grant usage on schema other to tenant;
grant all on seen, notes, once, newest, owned, placed, other.placed to tenant;

create function audit() returns trigger language plpgsql as $$ begin
    insert into public.seen values (new.job, 'at commit: ' || current_user || current_setting('search_path'));
    return null;
end $$;
create constraint trigger audit after insert on placed initially deferred
    for each row execute function audit();
"""
TABLES = ("seen", "notes", "once", "newest", "owned", "placed", "other.placed")
SURROUNDINGS = """concat_ws(' ',
    session_user, current_user, current_setting('search_path'), current_setting('TimeZone'),
    nullif(current_setting('app.tenant', true), ''), current_setting('application_name'),
    current_setting('statement_timeout'), current_setting('transaction_isolation'), to_regclass('scratch'),
    (select count(*) from public.owned), (select count(*) from pg_listening_channels()),
    (select count(*) from pg_locks where pid = pg_backend_pid() and locktype = 'advisory' and classid = 0)
)"""


class Base(orm.DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    __table_args__ = ({"schema": "public"},)
    job = sa.Column(sa.Integer, primary_key=True)
    text = sa.Column(sa.Text)


def sql(*statements):
    def step(db, job, n):
        for statement in statements:
            db.exec_driver_sql(statement.format(job=job, n=n))

    return step


def survive_in_a_savepoint(db, job, n):
    with suppress(DBAPIError), db.begin_nested():
        db.exec_driver_sql(f"insert into public.seen values ({job}, 'saved'); select 1 / {n}")


def use_the_orm(db, job, n):
    with orm.Session(db) as session:
        session.merge(Note(job=n, text=f"by {job}"))
        session.commit()


def stream(db, job, n):
    rows = db.execution_options(stream_results=True).execute(sa.text("select generate_series(1, 500)"))
    assert rows.fetchmany(2) == [(1,), (2,)]
    if n:
        db.execution_options(stream_results=False)


def translate_schemas(db, job, n):
    db.execution_options(schema_translate_map={"public": "other"})


def set_up_once_for_each_connection(db, job, n):
    if not db.info.get("set up"):
        db.exec_driver_sql("set time zone 'Europe/Paris'")
        db.info["set up"] = True


def configure_the_driver(db, job, n):
    driver = db.connection.driver_connection
    driver.row_factory = psycopg.rows.dict_row
    driver.adapters.register_loader("int4", psycopg.types.string.TextLoader)


def read_a_value(db, job, n):
    db.execute(
        sa.text("insert into public.seen values (:job, :value)"),
        {"job": job, "value": repr(db.scalar(sa.text("select 7 as a")))},
    )


def listen_for_the_commit(db, job, n):
    sa.event.listen(db, "commit", lambda db: db.exec_driver_sql(f"notify news, 'committing {job}'"))


def fail(db, job, n):
    assert n


STEPS = {
    "look around": sql(f"insert into public.seen values ({{job}}, {SURROUNDINGS})"),
    "local role": sql("set local role tenant"),
    "role": sql("set role tenant"),
    "session user": sql("set session authorization tenant"),
    "local tenant": sql("select set_config('app.tenant', 't{n}', true)"),
    "tenant": sql("select set_config('app.tenant', 't{n}', false)"),
    "row security": sql("insert into public.owned values ({job})"),
    "local path": sql("set local search_path = other"),
    "path": sql("set search_path = other"),
    "unqualified": sql("insert into placed values ({job})"),
    "settings": sql("set time zone 'Asia/Tokyo'", "set statement_timeout = '1{n}s'"),
    "application name": sql("set local application_name = 'user {n}'"),
    "table for a transaction": sql("create temp table scratch on commit drop as select {job}"),
    "table for a session": sql(
        "create temp table if not exists scratch (job int)",
        "insert into scratch values ({job})",
        "insert into public.seen select *, 'copied' from scratch",
    ),
    "deferred constraint": sql("insert into public.once values ({n})"),
    "constraints now": sql("set constraints all immediate"),
    "advisory lock": sql("select pg_advisory_xact_lock({n})"),
    "session lock": sql("select pg_advisory_lock({n})"),
    "notify": sql("notify news, '{n}'"),
    "listen": sql("listen other_news"),
    "held cursor": sql("declare held cursor with hold for select 1"),
    "deallocate": sql("deallocate all"),
    "newest wins": sql(
        "insert into public.newest values ({n}, {job}, now()) on conflict (key)"
        " do update set job = excluded.job, at = excluded.at where excluded.at > newest.at"
    ),
    "savepoint": survive_in_a_savepoint,
    "savepoint in SQL": sql("savepoint s", "delete from public.seen", "rollback to s"),
    "orm": use_the_orm,
    "stream": stream,
    "translate": translate_schemas,
    "set up once": set_up_once_for_each_connection,
    "driver": configure_the_driver,
    "read": read_a_value,
    "commit event": listen_for_the_commit,
    "fail": fail,
}
steps = st.lists(st.tuples(st.sampled_from(list(STEPS)), st.integers(0, 2)), max_size=5)


def handle(db, job, steps):
    for name, n in [("look around", 0), *steps]:
        STEPS[name](db, job, n)


def in_a_plain_loop(engine, jobs):
    """Each job has a new connection, as it may in any pool. Gives those that failed."""
    failed, plain = [], sa.create_engine(engine.url, poolclass=sa.NullPool)
    for job, its_steps in enumerate(jobs):
        try:
            with plain.begin() as db:
                handle(db, job, its_steps)
        except Exception:
            failed.append(job)
    return failed


def in_barrow(engine, jobs):
    @barrow.transactional(Memory(), concurrency=1, retry=barrow.Backoff())
    def pipeline(job: barrow.Job[int], db):
        handle(db, job.message, jobs[job.message])

    pipeline.enqueue_many(range(len(jobs)))
    anyio.run(run_until_idle, pipeline, backend="trio")
    return sorted(int(letter.body) for letter in pipeline.source.dead_letters())


def effects_of(run, engine, jobs):
    url = engine.url.set(drivername="postgresql").render_as_string()
    with psycopg.connect(url, autocommit=True) as observer:
        observer.execute(f"truncate barrow_inbox, {', '.join(TABLES)}; listen news")
        failed = run(engine, jobs)
        observer.execute("notify news, 'end'")
        notices = []
        for notice in observer.notifies(timeout=30):
            if notice.payload == "end":
                break
            notices.append(notice.payload)
        # Times differ from run to run, but not their order.
        rank = "dense_rank() over (order by (to_jsonb(t) ->> 'at')::timestamptz)"
        rows = f"select (to_jsonb(t) - 'at')::text, {rank}"
        return failed, notices, {name: sorted(observer.execute(f"{rows} from {name} t")) for name in TABLES}


@pytest.fixture(params=["direct", "behind PgBouncer"])
def application(request, postgres, postgres_server, monkeypatch):
    with postgres.begin() as db:
        db.exec_driver_sql(SCHEMA)
    if request.param == "direct":
        yield postgres
        return
    with PgBouncer(postgres_server, pool_size=2) as bouncer:
        monkeypatch.setenv("BARROW_DATABASE_URL", bouncer.url(postgres.url.database))
        yield postgres


@settings(
    max_examples=15,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    phases=[Phase.generate],
)
@given(jobs=st.lists(steps, min_size=20, max_size=40))
def test_handlers_leave_the_database_as_they_do_in_a_plain_loop(application, jobs):
    assert effects_of(in_barrow, application, jobs) == effects_of(in_a_plain_loop, application, jobs)


def test_no_step_reaches_the_job_after_it(application):
    jobs = [[(name, 1)] for name in STEPS] * 2 + [[("stream", 0)], [("session lock", 1), ("fail", 0)], []]
    effects = effects_of(in_barrow, application, jobs)
    assert effects == effects_of(in_a_plain_loop, application, jobs)
    assert len(effects[0]) == 2  # the second deferred constraint, and the failure
