import pytest
from msgspec.structs import replace
from sqlalchemy import select

from barrow_domain.reports import definitions, scoring
from barrow_domain.reports.errors import InvalidInput, NoDefinition
from barrow_domain.reports.tables import conclusions
from tests.support.reports import ANSWERS, DEMO, RESULTS


def one_question(max_answer):
    only = replace(DEMO.categories[0], questions=[1])
    return replace(DEMO, min_answer=0, max_answer=max_answer, categories=[only])


@pytest.mark.parametrize(
    ("answer", "stars"),
    [(0, 1), (19, 1), (20, 2), (39, 2), (40, 3), (59, 3), (60, 4), (79, 4), (80, 5), (100, 5)],
)
def test_each_twenty_percent_earns_a_star(answer, stars):
    assert scoring.score(one_question(100), {1: answer})[0].star_level == stars


@pytest.mark.parametrize(("answer", "most", "percentage"), [(1, 3, 33.33), (2, 3, 66.67), (1, 32, 3.13)])
def test_a_percentage_has_two_decimals_and_a_half_rounds_up(answer, most, percentage):
    assert scoring.score(one_question(most), {1: answer})[0].percentage == percentage


def test_ties_share_a_rank_and_the_next_is_skipped():
    answers = dict.fromkeys(range(1, 10), 4) | {4: 1}
    assert [mark.rank for mark in scoring.score(DEMO, answers)] == [1, 3, 1]


def test_rank_goes_by_percentage_and_not_by_score():
    short = replace(DEMO.categories[0], questions=[1])
    definition = replace(DEMO, categories=[short, DEMO.categories[1]])
    marks = scoring.score(definition, {1: 5, 4: 4, 5: 4, 6: 4})
    assert [(mark.score, mark.rank) for mark in marks] == [(5, 1), (12, 2)]


def test_a_skipped_question_adds_nothing():
    assert scoring.score(DEMO, {1: 5, 2: 4})[0][:4] == (1, 9, 15, 60.0)


def test_the_generator_writes_results_and_conclusions_that_outlive_the_definition(records):
    records.add(41)
    records.run(scoring.generate, 41)
    reworded = [replace(c, conclusions=dict.fromkeys(range(1, 6), "new")) for c in DEMO.categories]
    records.run(definitions.store, replace(DEMO, categories=reworded))
    records.add(42)
    records.run(scoring.generate, 42)

    assert records.results(41) == RESULTS
    focus, planning, teamwork = (category.conclusions for category in DEMO.categories)
    texts = records.rows(select(conclusions.c.conclusion).order_by(*conclusions.primary_key))
    assert [text for (text,) in texts] == [focus[5], planning[2], teamwork[4], "new", "new", "new"]


@pytest.mark.parametrize(
    ("record", "error", "cause"),
    [
        ({"assessment_type_id": 9}, NoDefinition, "type 9 has no definition"),
        ({"answers": {}}, InvalidInput, "no question"),
        ({"answers": {77: 3}}, InvalidInput, "no question"),
        ({"answers": ANSWERS | {2: 6}}, InvalidInput, "question 2 is 6"),
    ],
)
def test_a_record_that_cannot_be_scored_fails_and_gets_no_report(records, record, error, cause):
    records.add(41, **record)
    with pytest.raises(error, match=cause):
        records.run(scoring.generate, 41)
    assert records.results(41) == []
