import re
from pathlib import Path

import pytest

import barrow
from barrow.pipelines.reports import definition_file
from barrow_domain.reports import definitions
from tests.support.reports import DEMO

TEXT = definitions.DEMO_FILE.read_text()


def read(tmp_path, content):
    path = tmp_path / "mine.toml"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return definition_file.read(path)


def test_a_file_saved_on_windows_with_other_key_case_reads_the_same(tmp_path):
    text = TEXT.replace("assessment_type_id = 1", 'AssessmentTypeId = "1"').replace("min_answer", "minAnswer")
    text = (
        text.replace("categories", "Categories")
        .replace(".conclusions", ".CONCLUSIONS")
        .replace("id =", "Id =")
    )
    assert read(tmp_path, "\ufeff" + text.replace("\n", "\r\n\r\n")) == DEMO


@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [
        ("max_answer = 5", "max_answer = ", "not valid TOML.*line 5"),
        ("max_answer = 5", "max_anwser = 5", "max_anwser"),
        ("max_answer = 5", "max_answer = 4.5", "max_answer"),
        ("max_answer = 5", "max_answer = 1", "less than max_answer"),
        ("min_answer = 1", "min_answer = -1", "0 or more"),
        ("{ id = 2,", "{ id = 1,", "question 1 is given 2 times"),
        ("\nid = 2", "\nid = 1", "category 1 is given 2 times"),
        ("[1, 2, 3]", "[1, 2, 2]", "in category 1, question 2 is given 2 times"),
        ("[1, 2, 3]", "[1, 2, 77]", "category 1 has question 77, which is not defined"),
        ("{ id = 2,", "{ id = 2, reverse = true,", "unknown field `reverse`"),
        ("[1, 2, 3]", "[]", r"categories\[0\].questions"),
        ('5 = "Deep', '6 = "Deep', "category 1 needs a conclusion for each star level"),
        ('"Focus"', '" "', "the name of category 1 is empty"),
        ('"Focus"', r'"\u0000"', "NUL"),
        pytest.param("[1, 2, 3]", "[" * 5000, "not valid TOML", id="deep"),
        pytest.param("# A", "#" * 2**20, "larger than the 1 MiB", id="large"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, right, wrong, cause):
    with pytest.raises(barrow.ConfigError, match=f"mine.toml.*{cause}"):
        read(tmp_path, TEXT.replace(right, wrong))


def test_a_file_that_is_missing_or_in_another_encoding_is_named(tmp_path):
    with pytest.raises(barrow.ConfigError, match=r"absent.toml: No such file"):
        definition_file.read(tmp_path / "absent.toml")
    with pytest.raises(barrow.ConfigError, match="save it as UTF-8"):
        read(tmp_path, TEXT.encode("utf-16"))


def test_the_definition_in_the_docs_loads_beside_the_demo(records, tmp_path):
    docs = (Path(__file__).parents[3] / "docs/reports.md").read_text()
    path = tmp_path / "sleep.toml"
    path.write_text(re.search(r"```toml\n(.*?)```", docs, re.DOTALL)[1])
    definition_file.load(path)
    assert [records.run(definitions.find, type_id).name for type_id in (1, 2)] == ["Working style", "Sleep"]
