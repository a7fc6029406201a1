"""What the tests of the API share."""

from presence_ws.gateway.tokens import mint
from tests.support import segment

JWT_KEY = "a-signing-secret-of-32-bytes-or-more"
READ_KEY = "a-read-key-for-loopback-only"
# With this grace period, a viewer who is gone at once was not merely waited for.
NEVER = 600


def token(user):
    return mint(JWT_KEY, str(user), (), 3600)


async def beat(client, room, body=None, **query):
    """`client` must carry no API key, which would be taken for a token."""
    return await client.post(f"/v1/rooms/{segment(room)}/heartbeat", params=query, json=body)


async def pages(api, path, **params):
    while True:
        page = await api.read(path, **params)
        yield page["items"]
        if page["next"] is None:
            return
        params["cursor"] = page["next"]


async def listed(api, path, field="viewer", **params):
    return [item[field] async for page in pages(api, path, **params) for item in page]


def assert_problem(response, status, code, field=None):
    document = response.json()
    assert response.headers["content-type"] == "application/problem+json"
    assert (response.status_code, document["status"], document["code"]) == (status, status, code)
    assert document.get("field") == field
    assert (field or "") in document["detail"]


async def scoped_key(api, **body):
    response = await api.post("/v1/keys", json=body)
    assert response.status_code == 200, response.text
    return response.json()["key"]
