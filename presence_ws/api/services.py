"""What the routes may use of the running node."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

from fastapi import Depends, Request

from presence_ws.api.files import FileMaker
from presence_ws.core.policies import Policy
from presence_ws.history.client import History
from presence_ws.keys.keyring import Keyring
from presence_ws.presence.nodes import NodeDirectory
from presence_ws.presence.store import Store
from presence_ws.presence.sync import Sync
from presence_ws.settings import Settings


@dataclass
class Services:
    settings: Settings
    store: Store
    sync: Sync
    is_ready: Callable[[], bool]
    nodes: NodeDirectory
    history: History
    policies: Mapping[str, Policy]  # this node's copy
    # `url`, `state` and `backlog` of each receiver.
    webhook_health: Callable[[], Sequence[Mapping[str, Any]]]
    # Takes a room, viewers and a ttl in milliseconds. Gives the code of each refusal, by viewer.
    take_heartbeats: Callable[[str, list[str], int], Awaitable[dict[str, str]]]
    # Sends Redis the refusals that this node has noted.
    flush_refusals: Callable[[], Awaitable[None]]

    @cached_property
    def keyring(self) -> Keyring:
        return Keyring(self.settings.api_key, self.settings.read_key)

    @cached_property
    def files(self) -> FileMaker:
        return FileMaker(self.history)


def services_of(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


# FastAPI would run a plain function in a thread.
async def _services(request: Request) -> Services:
    return services_of(request)


NodeServices = Annotated[Services, Depends(_services)]
