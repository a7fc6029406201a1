import pytest

from presence_ws.gateway.origins import Origins


@pytest.mark.parametrize(
    ("pattern", "origin", "allowed"),
    [
        ("https://example.com", "https://example.com", True),
        ("HTTPS://Example.COM/", "https://example.com", True),
        ("https://example.com:443", "https://example.com", True),
        ("http://example.com", "http://example.com:80", True),
        ("https://example.com", "http://example.com", False),
        ("https://example.com", "https://example.com:8443", False),
        ("https://example.com", "https://www.example.com", False),
        ("https://example.com", "https://example.com.evil.test", False),
        ("https://example.com", "https://example.com@evil.test", False),
        ("https://example.com", "https://example.com:*", False),
        ("https://example.com", "null", False),
        ("https://example.com", "", False),
        ("https://*.example.com", "https://live.example.com", True),
        ("https://*.example.com", "https://a.b.example.com", True),
        ("https://*.example.com", "https://example.com", False),
        ("https://*.example.com", "https://notexample.com", False),
        ("https://*.example.com", "https://evil.test/.example.com", False),
        ("http://[::1]:3000", "http://[::1]:3000", True),
        ("capacitor://localhost", "capacitor://localhost", True),
        ("null", "null", True),
        ("file://", "file://", True),
        ("file://", "null", True),
        ("file://", "https://example.com", False),
    ],
)
def test_matching(pattern, origin, allowed):
    origins = Origins(["https://other.test", pattern])
    assert not origins.any
    assert origins.allows(origin) is allowed


@pytest.mark.parametrize("patterns", [[], ["*"], ["https://example.com", "*"]])
def test_no_pattern_or_a_star_allows_every_page(patterns):
    assert Origins(patterns).any
    assert Origins(patterns).allows("null")


@pytest.mark.parametrize(
    ("origin", "host", "allowed"),
    [
        ("http://127.0.0.1:8765", "127.0.0.1:8765", True),
        ("https://live.test", "Live.test", True),
        ("https://live.test", "live.test:443", True),
        ("http://127.0.0.1:3000", "127.0.0.1:8765", False),
        ("https://live.test", "live.test:8443", False),
        ("null", "null", False),
        ("http://", "", False),
    ],
)
def test_the_servers_own_pages_are_allowed(origin, host, allowed):
    assert Origins(["https://other.test"]).allows(origin, host) is allowed
