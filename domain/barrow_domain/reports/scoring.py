"""The default generator: scores a record's answers by its assessment's definition."""

from collections.abc import Mapping
from decimal import ROUND_HALF_UP, Decimal
from functools import cache
from typing import NamedTuple

from sqlalchemy import Connection, Executable, bindparam, insert, select

from barrow_domain.reports.definitions import (
    STAR_LEVELS,
    Category,
    Definition,
    from_document,
    require_distinct,
)
from barrow_domain.reports.errors import InvalidInput, NoDefinition
from barrow_domain.reports.tables import conclusions, definitions, tables

_TWO_DECIMALS = Decimal("0.01")
_PERCENT_PER_STAR = 20


class Mark(NamedTuple):
    category_id: int
    score: int
    max_score: int
    percentage: float
    rank: int
    star_level: int


def generate(db: Connection, record_id: int) -> None:
    """Write the record's results, and copy in the conclusions that go with them."""
    sql = _statements()
    assessment_type_id, document = db.execute(sql.definition, {"record": record_id}).one()
    if document is None:
        raise NoDefinition(assessment_type_id)
    definition = from_document(document)
    answers = db.execute(sql.answers, {"record": record_id}).all()
    require_distinct((question_id for question_id, _ in answers), "the answer to question")
    marks = score(definition, {row.question_id: row.answer_value for row in answers})

    db.execute(sql.add_result, [{"record_id": record_id, **mark._asdict()} for mark in marks])
    db.execute(
        sql.add_conclusion,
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


def score(definition: Definition, answers: Mapping[int, int]) -> list[Mark]:
    """One mark per category, in the definition's order. A question left unanswered adds nothing."""
    answered = answers.keys() & {question for c in definition.categories for question in c.questions}
    if not answered:
        raise InvalidInput(f"no question of assessment type {definition.assessment_type_id} is answered")
    for question in answered:
        definition.check_answer(question, answers[question])

    marks = [_unranked(category, answers, definition.max_answer) for category in definition.categories]
    best_first = sorted((mark.percentage for mark in marks), reverse=True)
    return [mark._replace(rank=best_first.index(mark.percentage) + 1) for mark in marks]


def _unranked(category: Category, answers: Mapping[int, int], max_answer: int) -> Mark:
    points = sum(answers.get(question, 0) for question in category.questions)
    most = len(category.questions) * max_answer
    percentage = (Decimal(100 * points) / most).quantize(_TWO_DECIMALS, ROUND_HALF_UP)
    stars = min(int(percentage // _PERCENT_PER_STAR) + 1, STAR_LEVELS[-1])
    return Mark(category.id, points, most, float(percentage), rank=0, star_level=stars)


class _Statements(NamedTuple):
    definition: Executable
    answers: Executable
    add_result: Executable
    add_conclusion: Executable


@cache
def _statements() -> _Statements:
    records, answers, results = tables()
    return _Statements(
        definition=select(records.c.assessment_type_id, definitions.c.document)
        .outerjoin(definitions, definitions.c.assessment_type_id == records.c.assessment_type_id)
        .where(records.c.id == bindparam("record")),
        answers=select(answers.c.question_id, answers.c.answer_value).where(
            answers.c.record_id == bindparam("record")
        ),
        add_result=insert(results),
        add_conclusion=insert(conclusions),
    )
