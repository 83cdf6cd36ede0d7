def test_tenants_are_added_once_and_listed(barrow, mistake, database):
    assert barrow("tenant", "add", "store_a").stdout == "Added the tenant store_a.\n"
    assert "already" in barrow("tenant", "add", "store_a").stdout
    assert "at most 63 bytes" in mistake("tenant", "add", "x" * 64)
    assert barrow("tenant", "list").stdout == "store_a\n"
