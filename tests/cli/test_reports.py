from barrow_domain.reports import definitions


def test_load_stores_a_definition(barrow, database):
    result = barrow("reports", "load", definitions.DEMO_FILE)
    assert result.stdout == "Loaded assessment type 1: 9 questions in 3 categories.\n"
    with database.connect() as db:
        assert definitions.find(db, 1).name == "Working style"


def test_a_malformed_definition_is_named_with_its_fault(mistake, sqlite, tmp_path):
    (tmp_path / "bad.toml").write_text(definitions.DEMO_FILE.read_text().replace("[7, 8, 9]", "[7, 8, 99]"))
    line = mistake("reports", "load", "bad.toml")
    assert "bad.toml" in line
    assert "question 99" in line
