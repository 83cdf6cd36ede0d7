from datetime import datetime

import pytest

import barrow
from barrow.pipelines.cart_history import CartEvent
from barrow_domain.cart_history import saving, tenants
from barrow_domain.cart_history.repository import HistoryTables
from tests.support.cart_history import carts, event, rows

ODD_NAMES = ["select", 'a"b', "a'; drop table x; --", "50%", "%s", ":Url", "a.b", "loja ação", "x" * 63]


def add(*names):
    with barrow.transaction() as db:
        return [tenants.add(db, name) for name in names]


def save(db, tenant, cart=1, repository=None, **fields):
    command = barrow.Codec(CartEvent).decode(event(tenant, cart, **fields).encode()).to_command()
    return saving.handle(db, repository or HistoryTables(), command)


def test_any_name_is_only_a_name_and_tenants_share_a_transaction_but_no_row(database):
    add(*ODD_NAMES)
    repository = HistoryTables()
    with barrow.transaction() as db:
        assert tenants.names(db) == sorted(ODD_NAMES)
        for cart, name in list(enumerate(ODD_NAMES)) * 2:
            assert save(db, name, cart, repository) == saving.Result()
        assert db.get_execution_options().get("schema_translate_map") is None
    assert [carts(name) for name in ODD_NAMES] == [[cart, cart] for cart in range(len(ODD_NAMES))]


def test_a_name_that_is_nearly_a_tenants_reaches_no_table(database):
    add("store_a", "x" * 63)
    with barrow.transaction() as db:
        for name in ["STORE_A", "store_a\n", "store_a ", "store_a\0", '"store_a"', "store_%", "", "x" * 64]:
            assert "there is no tenant" in save(db, name).error
        assert tenants.names(db) == ["store_a", "x" * 63]
    assert carts("store_a") == carts("x" * 63) == []


@pytest.mark.parametrize("name", ["", " a", "a\n", "é" * 32, "%(Url)s"])
def test_a_name_that_could_be_taken_for_another_is_refused(database, name):
    with pytest.raises(tenants.BadTenant):
        add(name)


def test_names_that_differ_by_case_are_two_tenants_on_postgresql(postgres):
    assert add("store", "Store", "store") == [True, True, False]
    with barrow.transaction() as db:
        save(db, "Store")
    assert (carts("store"), carts("Store")) == ([], [1])


def test_names_that_differ_by_case_are_refused_on_sqlite(sqlite):
    with pytest.raises(tenants.BadTenant, match="cannot tell 'Store' from the tenant 'store'"):
        add("store", "Store")


def test_an_applications_own_table_is_a_tenant_as_it_is(postgres):
    with postgres.begin() as db:
        db.exec_driver_sql(
            """create schema shop; create table shop."CartRecommendationsHistory" (
            "Id" serial primary key, "RecommendationsId" uuid, "EventType" varchar(9), "CartId" int,
            "CustomerId" int, "CodeStore" text, "Url" text, "Request" text, "Response" text,
            "StatusCode" int, "DurationMs" bigint, "Message" text, "Timestamp" timestamp)"""
        )
    assert add("shop", "public") == [False, True]
    with barrow.transaction() as db:
        assert save(db, "shop", Timestamp="2026-03-10T11:05:09-03:00").is_valid
    assert [row["Timestamp"] for row in rows("shop")] == [datetime(2026, 3, 10, 14, 5, 9)]
    with postgres.connect() as db:
        assert "too long" in save(db, "shop", EventType="Recommended").error


def test_a_mebibyte_of_text_is_kept_whole(database):
    add("store_a")
    with barrow.transaction() as db:
        save(db, "store_a", Response="x" * 2**20, Message="")
    assert [(len(row["Response"]), row["Message"]) for row in rows("store_a")] == [(2**20, "")]
