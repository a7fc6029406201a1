"""The scenarios, and the order in which a round runs them."""

from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial

from loadtest.bench.coarse import our_coarse_room, peer_coarse_room
from loadtest.bench.flush import flushed_room
from loadtest.bench.latency import quiet_rooms
from loadtest.bench.requests import requests_and_states
from loadtest.bench.results import Figures
from loadtest.bench.setup import OURS, RELEASE, BenchSetup, LastRelease
from loadtest.bench.visits import our_visits, peer_visits
from loadtest.peers.install import Peer

COARSE_PEER = "bun"

Job = Callable[[BenchSetup], Awaitable[Figures]]

SCENARIOS: dict[str, Job] = {
    "visits": our_visits,
    "flush": flushed_room,
    "latency": quiet_rooms,
    "coarse": our_coarse_room,
    "requests": requests_and_states,
}
ON_RELEASE: dict[str, Job] = {
    "visits": partial(our_visits, kind=LastRelease),
    "flush": partial(flushed_room, kind=LastRelease),
    "requests": partial(requests_and_states, kind=LastRelease),
}


def one_round(
    number: int, scenarios: Sequence[str], peers: Mapping[str, Peer], with_release: bool
) -> Iterator[tuple[str, str, Job]]:
    """Scenario, server and job. Rounds count from 0, and a different server opens each."""
    for scenario in scenarios:
        jobs = [(OURS, SCENARIOS[scenario])]
        if with_release and scenario in ON_RELEASE:
            jobs.append((RELEASE, ON_RELEASE[scenario]))
        if scenario == "visits":
            jobs += [(name, partial(peer_visits, peer=peer)) for name, peer in peers.items()]
        elif scenario == "coarse" and COARSE_PEER in peers:
            jobs.append((COARSE_PEER, partial(peer_coarse_room, peer=peers[COARSE_PEER])))
        first = number % len(jobs)
        for server, job in jobs[first:] + jobs[:first]:
            yield scenario, server, job
