"""A report generator as a user would write it: two reads and two writes, in plain SQLAlchemy."""

from sqlalchemy import Connection, bindparam, insert, select

from barrow_domain.reports import scoring
from barrow_domain.reports.definitions import from_document
from barrow_domain.reports.tables import conclusions, definitions, tables

records, answers, results = tables()
DEFINITION = (
    select(definitions.c.document)
    .join(records, records.c.assessment_type_id == definitions.c.assessment_type_id)
    .where(records.c.id == bindparam("record"))
)
ANSWERS = select(answers.c.question_id, answers.c.answer_value).where(
    answers.c.record_id == bindparam("record")
)
ADD_RESULT, ADD_CONCLUSION = insert(results), insert(conclusions)


def generate(db: Connection, record_id: int) -> None:
    definition = from_document(db.execute(DEFINITION, {"record": record_id}).scalar_one())
    given = dict(db.execute(ANSWERS, {"record": record_id}).all())
    marks = scoring.score(definition, given)
    db.execute(ADD_RESULT, [{"record_id": record_id, **mark._asdict()} for mark in marks])
    db.execute(
        ADD_CONCLUSION,
        [
            {
                "record_id": record_id,
                "category_id": category.id,
                "category_name": category.name,
                "conclusion": category.conclusions[mark.star_level],
            }
            for category, mark in zip(definition.categories, marks, strict=True)
        ],
    )
