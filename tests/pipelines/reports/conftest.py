import pytest

from tests.support.reports import Records


@pytest.fixture
def records(database):
    return Records(database)
