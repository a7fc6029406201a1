import pytest

from presence_ws.core.errors import StartupError
from presence_ws.redis.url import Login, parse_redis_url


@pytest.mark.parametrize(
    ("text", "mode", "addresses", "database"),
    [
        ("redis://cache", "standalone", [("cache", 6379)], 0),
        (" REDIS://cache:7000/ ", "standalone", [("cache", 7000)], 0),
        ("valkeys://cache?ssl_cert_reqs=CERT_NONE", "standalone", [("cache", 6379)], 0),
        ("redis://cache?db=2", "standalone", [("cache", 6379)], 2),
        ("unix:///run/my%20redis.sock?db=3", "standalone", [("/run/my redis.sock", None)], 3),
        ("rediss+cluster://a:1, [::1]:2,c", "cluster", [("a", 1), ("::1", 2), ("c", 6379)], 0),
        ("redis+sentinel://a,b:1/main/4", "sentinel", [("a", 26379), ("b", 1)], 4),
    ],
)
def test_spellings(text, mode, addresses, database):
    url = parse_redis_url(text)
    assert (url.mode, list(url.addresses), url.database) == (mode, addresses, database)


def test_a_password_is_decoded_and_kept_out_of_repr():
    url = parse_redis_url("redis+sentinel://app:se:c@r,et%2F@a/main?sentinel_password=x+secret")
    assert url.login == Login("app", "se:c@r,et/")
    assert url.sentinel_login == Login(None, "x+secret")
    assert "se:c" not in repr(url) and "secret" not in repr(url)


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("cache:6379", "start it with"),
        ("redis://", "host:port"),
        ("redis://:secret@cache:70000", "host:port"),
        ("redis://:secret/x@cache", "percent-encode"),
        ("redis://user:1?secret@cache", "percent-encode"),
        ("redis://cache/first", "database is a number"),
        ("redis://cache?ssl=true", "TLS is rediss://"),
        ("redis://a,b", r"redis\+cluster"),
        ("redis://cache?ssl_ca_certs=secret", "only the options"),
        ("rediss://cache?ssl_check_hostname=maybe", "true or false"),
        ("rediss://cache?ssl_cert_reqs=some", "required, optional or none"),
        ("redis+cluster://a/1", "only database 0"),
        ("redis+sentinel://:secret@a", "name the primary"),
        ("unix://run/redis.sock", "full path"),
    ],
)
def test_a_bad_url_is_refused_with_its_remedy(text, remedy):
    with pytest.raises(StartupError, match=remedy) as caught:
        parse_redis_url(text)
    assert "secret" not in str(caught.value)
