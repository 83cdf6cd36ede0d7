import pytest

from tests.support.commission import GoService


@pytest.fixture
def go(redis, database):
    return GoService(redis, database)


@pytest.fixture
def go_on_postgres(redis, postgres):
    return GoService(redis, postgres)
