"""Retention and gaps, as the operator of running servers meets them."""

import pytest
from sqlalchemy import NullPool, create_engine

from loadtest.rig import free_port
from presence_ws.core.days import DAY
from presence_ws.history import schema
from tests.api.support import JWT_KEY, token
from tests.support import eventually


async def retention_is(api, days):
    async def check():
        return (await api.read("/v1/keys/current"))["retention_days"] == days

    await eventually(check)


def age_visits(database, days):
    with create_engine(database, poolclass=NullPool).begin() as connection:
        earlier = {name: schema.visits.c[name] - days * DAY for name in ("joined_at", "left_at")}
        connection.execute(schema.visits.update().values(earlier))


async def test_all_nodes_go_by_the_stored_retention(serve, join, operator, tmp_path):
    database = f"sqlite:///{tmp_path}/history.db"
    first = serve(database=database, retention_days=365, grace=0)
    api = operator(first)
    viewer = await join(first, "lobby")
    await viewer.sees(1)
    await viewer.close()

    async def ended_visits(api):
        return [each for each in (await api.read("/v1/site/visits"))["items"] if each["left_at"]]

    await eventually(lambda: ended_visits(api))
    first.stop()
    age_visits(database, 100)

    without_sql = serve(database=f"postgresql://nobody@127.0.0.1:{free_port()}/away")
    await retention_is(operator(without_sql), 365)
    without_sql.stop()

    api = operator(serve(database=database))
    assert (await api.read("/v1/keys/current"))["retention_days"] == 365
    assert len(await ended_visits(api)) == 1
    assert "partial" not in await api.read("/v1/site/visits")
    assert "Presence-Partial" not in (await api.get("/v1/site/visits?format=csv")).headers

    serve(database=database, retention_days=30)
    await retention_is(api, 30)

    async def partial_answer():
        answer = await api.read("/v1/site/visits")
        return answer.get("partial") and answer

    answer = await eventually(partial_answer)
    [gap] = answer["gaps"]
    assert (answer["items"], gap["cause"]) == ([], "retention")
    assert gap["since"] < gap["until"] < answer["complete_at"]
    assert (await api.get("/v1/site/visits?format=csv")).headers["Presence-Partial"] == "true"
    assert "partial" not in await api.read("/v1/site/stats")


@pytest.mark.parametrize("capacity", [None, 1], ids=["open", "full"])
async def test_erasing_a_user_takes_the_visit_that_they_signed_in_from(
    serve, join, operator, capacity
):
    server = serve(jwt_key=JWT_KEY, guest_room="*")
    api = operator(server)
    if capacity:
        (await api.put("/v1/rooms/lobby/policy", json={"capacity": capacity})).raise_for_status()
    await (await join(server, "other", guest="somebody")).sees(1)
    guest = await join(server, "lobby", guest="browser")
    await guest.sees(1)
    await guest.close()
    await (await join(server, "lobby", guest="browser", token=token("ann"))).sees(1)

    async def rooms_visited(*rooms):
        return [each["room"] for each in (await api.read("/v1/site/visits"))["items"]] == [*rooms]

    await eventually(lambda: rooms_visited("other", "lobby", "lobby"))
    (await api.delete("/v1/viewers/ann")).raise_for_status()
    assert await rooms_visited("other")
