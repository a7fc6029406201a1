"""`GET /v1/rooms/{room}/count`."""

from presence_ws.features.counts.pushes import CountPublisher
from presence_ws.features.counts.topics import RoomTopics
from presence_ws.gateway.admission import Admission
from presence_ws.gateway.request import Answer, ViewerRequest


async def read_count(
    topics: RoomTopics, counts: CountPublisher, admission: Admission, raw: ViewerRequest
) -> Answer:
    room, is_operator, is_public = await admission.admit_reader(raw)
    return counts.message(await topics.poll(room), is_operator=is_operator), is_public
