import pytest
from sqlalchemy import Column, Integer

from barrow_domain.names import Naming
from barrow_domain.toml_file import BadFile, read_toml

CLEAN = 'schema = "shop"\n\n[assessment_answers]\ntable = "Replies"\nRecordId = "session"\n'


def answers(tmp_path, text, **options):
    path = tmp_path / "tables.toml"
    path.write_bytes(text.encode())
    columns = Column("RecordId", Integer, key="record_id"), Column("QuestionId", Integer, key="question_id")
    table = Naming(read_toml(path), "tables.toml", **options).table("assessment_answers", *columns)
    return table.fullname, {column.key: column.name for column in table.c}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("assessment_answers", "AssessmentAnswers").replace("RecordId", "record_id"),
        CLEAN.replace("schema", "SCHEMA").replace("table", "Table").replace('"session"', '" session "'),
        CLEAN.replace('"shop"', '"other"') + 'schema = "shop"',
    ],
)
def test_a_file_gives_the_same_names_however_it_is_written(tmp_path, text):
    assert answers(tmp_path, text) == ("shop.Replies", {"record_id": "session", "question_id": "QuestionId"})


def test_a_database_without_schemas_ignores_the_schema(tmp_path):
    assert answers(tmp_path, CLEAN, has_schemas=False)[0] == "Replies"


@pytest.mark.parametrize(
    ("right", "wrong", "complaint"),
    [
        ("assessment_answers", "assesment_answer", "did you mean assessment_answers?"),
        ("RecordId", "RecrdId", "[assessment_answers] has the unknown key 'RecrdId': did you mean RecordId?"),
        ("table =", "name =", "use table, schema, RecordId, QuestionId"),
        ("table =", "record_id =", "gives RecordId twice"),
        ('"session"', '"questionid"', "the column QuestionId as both RecordId and QuestionId"),
        ('"session"', "7", "assessment_answers.RecordId is a name in quotes"),
        ('"session"', '""', "is a name in quotes"),
        ('"session"', '"a\\u0000b"', "is a name in quotes"),
        ('"Replies"', f'"{"长" * 22}"', "of 1 to 63 bytes"),
        ('"Replies"', '"barrow_inbox"', "are barrow's"),
        (
            "[assessment_answers]\ntable",
            "assessment_results = 'x'\n[assessment_answers]\ntable",
            "is a section",
        ),
        ('"session"', "session", "not valid TOML: Invalid value (at line 5"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_its_fix(tmp_path, right, wrong, complaint):
    with pytest.raises(BadFile, match=r"tables\.toml") as refusal:
        answers(tmp_path, CLEAN.replace(right, wrong))
    assert complaint in str(refusal.value)
