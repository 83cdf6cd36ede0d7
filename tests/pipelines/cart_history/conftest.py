import pytest

import barrow
from barrow.pipelines import cart_history
from barrow_domain.cart_history import tenants


@pytest.fixture
def queue(sqs, monkeypatch):
    """The pipeline's queue, named without its .fifo. Failing messages come again after 3 s."""
    made = sqs("carts.fifo")
    monkeypatch.setenv(cart_history.QUEUE_VARIABLE, made.name.removesuffix(".fifo"))
    monkeypatch.setenv("BARROW_PIPELINES", "cart-history")
    monkeypatch.setenv("BARROW_CART_VISIBILITY_SECONDS", "3")
    return made


@pytest.fixture
def add_tenants():
    def add(*names):
        with barrow.transaction() as db:
            for name in names:
                tenants.add(db, name)

    return add
