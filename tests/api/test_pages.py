"""Pages, probes and metrics."""

import re

import pytest

from tests.api.support import assert_problem


@pytest.mark.parametrize("path", ["/", "/dashboard"])
async def test_a_page_and_all_that_it_names_come_from_this_server(node, operator, path):
    browser = operator(node, "")
    page = await browser.get(path)
    assert page.headers["content-type"] == "text/html; charset=utf-8"
    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert "unsafe" not in page.headers["content-security-policy"]
    assets = re.findall(r'<(?:script|link|img)[^>]* (?:src|href)="([^"]+)"', page.text)
    assert assets
    for asset in assets:
        assert asset.startswith("assets")
        assert (await browser.get(f"/{asset}")).status_code == 200


async def test_the_client_is_open_to_any_page_compressed_and_cached(node, operator):
    browser = operator(node, "")
    script = await browser.get("/v1/presence.js", headers={"Accept-Encoding": "gzip"})
    assert script.headers["content-type"].startswith("text/javascript")
    assert script.headers["access-control-allow-origin"] == "*"
    assert script.headers["content-encoding"] == "gzip"

    plain = await browser.get("/v1/presence.js", headers={"Accept-Encoding": "identity"})
    assert "content-encoding" not in plain.headers
    assert plain.text == script.text

    again = await browser.get("/v1/presence.js", headers={"If-None-Match": script.headers["etag"]})
    assert (again.status_code, again.content) == (304, b"")
    other = await browser.get("/", headers={"If-None-Match": script.headers["etag"]})
    assert other.status_code == 200


@pytest.mark.parametrize("path", ["/assets/none.js", "/assets/..%2F..%2Fcli.py", "/docs"])
async def test_nothing_else_is_served(api, path):
    assert_problem(await api.get(path), 404, "not_found")


async def test_probes_need_no_key(node, operator):
    probe = operator(node, "")
    assert await probe.read("/healthz") == {"status": "ok"}
    await probe.sees("/readyz", ready=True, redis="ok")
    head = await probe.head("/healthz")
    assert (head.status_code, head.content) == (200, b"")


async def test_metrics_are_prometheus_text(api):
    response = await api.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain; version=0.0.4")
    assert "\npresence_sockets " in response.text
