import pytest

from barrow.engine.pace import Pace


@pytest.fixture
def eager_sharing(monkeypatch):
    """Groups form by measured speed, which a loaded machine would spoil."""
    monkeypatch.setattr(Pace, "group_size", 8)
    monkeypatch.setattr("barrow.engine.groups.GROUP_SECONDS", 60)
