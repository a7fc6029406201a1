"""What the tests of reported viewers share."""

from tests.support import segment


async def report(api, room, viewers, **fields):
    """The code of each refusal, by viewer. With no room, it is for the site."""
    path = f"/v1/rooms/{segment(room)}/heartbeats" if room else "/v1/heartbeats"
    response = await api.post(path, json={"viewers": viewers, **fields})
    assert response.status_code == 200, response.text
    answer = response.json()
    assert answer["accepted"] + len(answer["refused"]) == len(set(map(str, viewers)))
    return {each["viewer"]: each["code"] for each in answer["refused"]}
