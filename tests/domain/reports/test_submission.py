from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from barrow_domain.reports import submission
from barrow_domain.reports.errors import InvalidInput, NoDefinition, RecordNotFound
from barrow_domain.reports.submission import Answer
from barrow_domain.reports.tables import tables
from tests.support.reports import ANSWERS, NOW


def submit(records, record_id, pairs, needs_definition=True):
    answers = [Answer(*pair) for pair in pairs]
    return records.run(submission.submit, record_id, answers, NOW, needs_definition=needs_definition)


def stored_answers(records):
    return dict(records.rows(select(tables().answers.c["question_id", "answer_value"])))


def test_a_new_record_waits_until_its_answers_are_submitted(records):
    record_id = records.run(submission.create, 2**63 - 1, 1, NOW, needs_definition=True)
    assert records.status(record_id) == 1

    assert submit(records, record_id, ANSWERS.items()) == {record_id: 1}
    assert records.status(record_id) == 3
    assert stored_answers(records) == ANSWERS


def test_submitted_answers_replace_an_applications_drafts(records):
    records.add(41, status=2, answers={1: 1, 77: 1})
    submit(records, 41, ANSWERS.items())
    assert stored_answers(records) == ANSWERS


@pytest.mark.parametrize("status", [3, 4, 5])
def test_a_second_submit_changes_nothing(records, status):
    records.add(41, status=status)
    assert submit(records, 41, dict.fromkeys(ANSWERS, 1).items()) == {}
    assert (records.status(41), stored_answers(records)) == (status, ANSWERS)


def test_of_submits_at_once_only_one_counts(records):
    records.add(41, status=1, answers={})
    with ThreadPoolExecutor(5) as pool:
        queued = list(pool.map(lambda n: submit(records, 41, dict.fromkeys(ANSWERS, n).items()), range(1, 6)))
    assert [generation for generation in queued if generation] == [{41: 1}]
    assert set(stored_answers(records).values()) == {queued.index({41: 1}) + 1}


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([], "answers is empty"),
        ([*ANSWERS.items(), (3, 1)], "question 3 is given 2 times"),
        ([*ANSWERS.items(), (77, 1)], "no question 77"),
        (list(ANSWERS.items())[1:], "question 1 has no answer"),
        ((ANSWERS | {4: 0}).items(), "question 4 is 0, and must be from 1 to 5"),
    ],
)
def test_wrong_answers_are_refused_with_the_cause(records, pairs, cause):
    records.add(41, status=1, answers={})
    with pytest.raises(InvalidInput, match=cause):
        submit(records, 41, pairs)
    assert (records.status(41), stored_answers(records)) == (1, {})


def test_a_missing_or_deleted_record_takes_no_answers(records):
    records.add(41, status=1, is_deleted=True)
    for record_id in (41, 42):
        with pytest.raises(RecordNotFound):
            submit(records, record_id, ANSWERS.items())


def test_only_the_default_generator_needs_a_definition(records):
    with pytest.raises(NoDefinition):
        records.run(submission.create, 7, 9, NOW, needs_definition=True)
    record_id = records.run(submission.create, 7, 9, NOW, needs_definition=False)
    with pytest.raises(NoDefinition):
        submit(records, record_id, [(1, 100)])
    assert submit(records, record_id, [(1, 100)], needs_definition=False) == {record_id: 1}
