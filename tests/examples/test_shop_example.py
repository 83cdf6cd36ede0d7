"""examples/shop, in processes of its own, so that its module and its pipelines reach no other test."""

import shutil
from contextlib import suppress

import httpx
import pytest

from barrow.cli.dev.folder import free_address
from tests.support.manual import ROOT
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def copied(tmp_path):
    shutil.copytree(ROOT / "examples/shop", tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))


@pytest.fixture
def web_server(spawn):
    def start(application):
        address = free_address()
        spawn("hypercorn", application, "--bind", address, "--workers", 0)

        def answers():
            with suppress(httpx.TransportError):
                return httpx.get(f"http://{address}/openapi.json").is_success

        eventually(answers)
        return f"http://{address}"

    return start


def test_its_own_tests_pass(spawn):
    assert spawn("pytest", "-q").wait(150) == 0


def test_orders_placed_before_the_worker_starts_are_shipped_while_stock_lasts(
    spawn, web_server, redis, postgres
):
    assert spawn("barrow", "migrate", "--app-tables", BARROW_PIPELINES="shop.worker").wait() == 0
    warehouse, shop = web_server("warehouse:app"), web_server("shop.web:app")
    with httpx.Client(base_url=shop) as web:
        web.put("/products/tea", json={"stock": 7}).raise_for_status()
        ids = [web.post("/orders", json={"sku": "tea", "quantity": 1}).json()["id"] for _ in range(10)]

        def with_status(status):
            return [each for each in ids if web.get(f"/orders/{each}").json()["status"] == status]

        def shipped():
            return sorted(each["order_id"] for each in httpx.get(f"{warehouse}/shipments").json())

        worker = spawn("barrow", "run", "shop.worker", "--backend", "asyncio", WAREHOUSE_URL=warehouse)
        eventually(lambda: not with_status("placed") and len(shipped()) >= 7)
        assert worker.stop() == 0
        assert (shipped(), len(with_status("sold out"))) == (with_status("confirmed"), 3)
    assert not worker.logs(level="error") + worker.logs("job failed")
