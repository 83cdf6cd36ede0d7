"""Assessment records, written and read as an application beside barrow would."""

import tomllib
from datetime import UTC, datetime

import msgspec
from sqlalchemy import func, insert, select, update

from barrow_domain.reports import definitions
from barrow_domain.reports.tables import tables

NOW = datetime(2026, 2, 25, 10, 30, tzinfo=UTC)
DEMO = msgspec.convert(tomllib.loads(definitions.DEMO_FILE.read_text()), definitions.Definition, strict=False)
ANSWERS = dict(enumerate([5, 4, 4, 1, 1, 2, 3, 3, 4], start=1))
# (category, score, max score, percentage, rank, star level), worked out from ANSWERS by the documented rules
RESULTS = [(1, 13, 15, 86.67, 1, 5), (2, 4, 15, 26.67, 3, 2), (3, 10, 15, 66.67, 2, 4)]


class Records:
    """Each call is a transaction of its own. The demo's definition is loaded."""

    def __init__(self, engine):
        self.engine = engine
        with engine.begin() as db:
            definitions.store(db, DEMO)

    def add(self, *record_ids, status=3, answers=ANSWERS, **columns):
        """`answers` is a dict by question id, or a function that gives one for a record id."""
        defaults = {"user_id": 7, "assessment_type_id": 1, "status": status, "create_time": NOW}
        rows = [
            {"record_id": record_id, "question_id": question, "answer_value": value}
            for record_id in record_ids
            for question, value in (answers(record_id) if callable(answers) else answers).items()
        ]
        with self.engine.begin() as db:
            db.execute(insert(tables().records), [{"id": i, **defaults, **columns} for i in record_ids])
            if rows:
                db.execute(insert(tables().answers), rows)

    def change(self, record_id, **columns):
        with self.engine.begin() as db:
            db.execute(update(tables().records).where(tables().records.c.id == record_id).values(**columns))

    def status(self, record_id):
        return self.rows(select(tables().records.c.status).where(tables().records.c.id == record_id))[0][0]

    def count(self, status):
        return self.rows(select(func.count()).where(tables().records.c.status == status))[0][0]

    def results(self, record_id):
        results = tables().results
        found = self.rows(
            select(results).where(results.c.record_id == record_id).order_by(results.c.category_id)
        )
        return [row[1:] for row in found]

    def rows(self, query):
        with self.engine.connect() as db:
            return [tuple(row) for row in db.execute(query)]

    def run(self, function, *arguments, **options):
        """Call one of the domain's functions, and commit."""
        with self.engine.begin() as db:
            return function(db, *arguments, **options)
