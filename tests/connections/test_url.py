import pytest

import barrow
from barrow.sources.redis.url import read_url


@pytest.mark.parametrize(
    "url",
    [
        "redis://shop:p%40ss+w%2Fd@cache:7000/2",
        "REDIS://shop:p@ss+w%2Fd@Cache:7000/2/",
        "redis://cache:7000?db=2&username=shop&password=p@ss+w/d",
    ],
)
def test_a_url_means_the_same_however_it_is_written(url):
    options = {"username": "shop", "password": "p@ss+w/d", "host": "cache", "port": 7000, "db": 2}
    assert read_url(url).options == options


def test_the_primarys_password_is_not_sent_to_the_sentinels():
    address = read_url("redis+sentinel://:data@a, b:1,[::1]:2/shop/4?sentinel_password=watch")

    assert (address.service, address.options) == ("shop", {"password": "data", "db": 4})
    places = [(each["host"], each["port"], each["password"]) for each in address.sentinels]
    assert places == [("a", 26379, "watch"), ("b", 1, "watch"), ("::1", 2, "watch")]


@pytest.mark.parametrize(
    ("url", "fix"),
    [
        ("cache:6379,password=hunter2", "write it like redis://"),
        ("http://:hunter2@cache", "write it like redis://"),
        ("redis://:hunter2/x@cache", "%2F"),
        ("redis://:hunter2?x@cache", "%3F"),
        ("redis://:hunter2#x@cache", "%23"),
        ("redis://:x@hunter2/y@cache", "%2F"),
        ("redis://:hunter2", "its port"),
        ("redis://:hunter2@cache:99999", "its port"),
        ("redis://:hunter2@cache/one", "the database's number"),
        ("redis://:hunter2@a:1,b:2", "redis+sentinel://"),
        ("redis://cache?hunter2", "unknown option"),
        ("redis://:hunter2@cache?decode_responses=true", "unknown option"),
        ("redis://:hunter2@cache?socket_timeout=-1", "above 0"),
        ("redis://:hunter2@cache?ssl_ca_certs=ca.pem", "begin it with rediss"),
        ("rediss://:hunter2@cache?ssl_ca_certs=gone.pem", "gone.pem, which is not a file"),
        ("rediss://:hunter2@cache?ssl_cert_reqs=maybe", "required, optional or none"),
        ("redis+sentinel://:hunter2@a,b", "their name for the primary"),
        ("redis+sentinel://:hunter2@a,,b/shop", "give the Sentinels"),
    ],
)
def test_a_wrong_url_gets_its_fix_and_is_not_repeated(url, fix):
    with pytest.raises(barrow.ConfigError, match="BARROW_REDIS_URL") as refusal:
        read_url(url)
    assert fix in str(refusal.value)
    assert "hunter2" not in str(refusal.value)
