"""What a viewer may follow without being in a room: lists of rooms, rankings and statuses."""

from typing import Protocol

from presence_ws.features.counts.topics import RoomTopics
from presence_ws.features.lobbies.ranking_topics import Rankings
from presence_ws.features.lobbies.room_lists import RoomLists
from presence_ws.features.policies.follower import Policies
from presence_ws.features.statuses.topics import Statuses
from presence_ws.presence.sync import Sync


class Watch(Protocol):
    """What each of the three gives from `open`. It calls back whenever it may have changed."""

    @property
    def is_ready(self) -> bool:
        """Whether it is time for a first message: Redis has answered, or will not soon."""

    @property
    def is_whole(self) -> bool:
        """False while it lacks something that this node has never learned. It is then stale."""

    def close(self) -> None: ...


class Watches:
    def __init__(self, sync: Sync, topics: RoomTopics, policies: Policies) -> None:
        self.room_lists = RoomLists(topics)
        self.rankings = Rankings(sync, policies)
        self.statuses = Statuses(sync)

    async def run(self) -> None:
        """Runs until cancelled."""
        await self.rankings.run()
