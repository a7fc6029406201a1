"""The decision to move sockets, against made-up balancers and with the time passed in."""

import itertools
import random

import pytest

from presence_ws.presence.balance import FIRST_AT_MOST, Balance, NodeLoad

RENEWAL, SETTLING, PER_SECOND, HOUR = 2, 5, 500, 3600
SEEDS = range(5)


class Simulation:
    """Each second, nodes close what they still have to, and those sockets are back a second later.

    `route(fleet, origin)` names the node that gets one. A newcomer has no origin.
    """

    def __init__(self, sockets, route, seed=0, turnover=0):
        self.random, self.route, self.turnover = random.Random(seed), route, turnover
        self.sockets, self.nodes = list(sockets), range(len(sockets))
        self.joins, self.turns = [0] * len(sockets), itertools.count()
        self.spare, self.unfit = [10**6] * len(sockets), set()
        self.now = self.moved = 0
        self.balances = [Balance(str(node), SETTLING) for node in self.nodes]
        self._phases = [self.random.randrange(RENEWAL) for _ in self.nodes]
        self._rounds, self._under_way = {}, []
        self._published = {str(node): self._load(node) for node in self.nodes}

    def _load(self, node):
        sockets, is_fit = self.sockets[node], node not in self.unfit
        return NodeLoad(sockets, self.joins[node], max(0, self.spare[node] - sockets), is_fit)

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self._arrive()
            for node in self.nodes:
                self._act(node)
        return self

    def _arrive(self):
        # Brief visits, beside those who stay: they only add to the joins.
        for _ in range(self.turnover):
            self.joins[self.route(self, None)] += 1
        for origin in self._under_way:
            if (node := self.route(self, origin)) is not None:
                self.sockets[node] += 1
                self.joins[node] += 1
        self._under_way = []

    def _act(self, node):
        if self.now % RENEWAL == self._phases[node]:
            self._published[str(node)] = self._load(node)
            balance, loads = self.balances[node], dict(self._published)
            if node not in self._rounds and (wanted := balance.to_move(self.now, loads)):
                self._rounds[node] = (wanted, 0)
        if node in self._rounds:
            wanted, done = self._rounds.pop(node)
            step = min(wanted - done, PER_SECOND, self.sockets[node])
            self.sockets[node] -= step
            self.moved += step
            self._under_way += [node] * step
            if step and done + step < wanted:
                self._rounds[node] = (wanted, done + step)
            else:
                self.balances[node].on_moved(self.now, done + step)

    @property
    def busiest(self):
        """As a multiple of the mean."""
        return max(self.sockets) * len(self.sockets) / sum(self.sockets)


def in_turn(fleet, origin):
    return next(fleet.turns) % len(fleet.nodes)


def at_random(fleet, origin):
    return fleet.random.choice(fleet.nodes)


def to_the_emptiest(fleet, origin):
    return min(fleet.nodes, key=fleet.sockets.__getitem__)


def sticky(fleet, origin):
    return at_random(fleet, origin) if origin is None else origin


def weighted(*weights):
    return lambda fleet, origin: fleet.random.choices(fleet.nodes, weights)[0]


UNEVEN = [
    [10_000, 0],
    [8160, 1840],
    [6200, 3800],
    [200, 0],
    [10_000, 0, 0, 0],
    [5000, 5000, 0],
    [3000, 3000, 3000, 0],
    [2500] * 4 + [0] * 4,
    [30_000, 0],
]


@pytest.mark.parametrize("route", [in_turn, at_random, to_the_emptiest])
@pytest.mark.parametrize("sockets", UNEVEN, ids=str)
def test_nodes_even_out_in_time_and_then_rest(sockets, route):
    for seed in SEEDS:
        # Of the two minutes, a lease passes before the nodes' counts are current again.
        fleet = Simulation(sockets, route, seed).run(110)
        assert fleet.busiest <= 1.2, (seed, fleet.sockets)
        moved = fleet.run(200).moved
        assert fleet.run(300).moved == moved <= 1.2 * sum(sockets)


def test_they_do_so_amid_brief_visits_too():
    for seed in SEEDS:
        assert Simulation([10_000, 0], at_random, seed, turnover=200).run(110).busiest <= 1.2


@pytest.mark.parametrize("sockets", [[10_000], [0, 0], [40, 0], [5700, 4300], [1000] * 7 + [0]])
def test_small_differences_are_left_alone(sockets):
    assert Simulation(sockets, in_turn).run(300).moved == 0


@pytest.mark.parametrize(
    ("sockets", "route"),
    [
        ([10_000, 0], sticky),
        ([10_000, 0], weighted(1, 0)),
        ([5000, 5000, 0], weighted(1, 1, 0)),
        ([7500, 2500], weighted(3, 1)),
    ],
    ids=["sticky", "one unserved", "a third unserved", "weights"],
)
def test_where_moving_cannot_help_it_dies_out(sockets, route):
    for seed in SEEDS:
        fleet = Simulation(sockets, route, seed).run(HOUR)
        assert fleet.moved < 0.25 * sum(sockets), (seed, fleet.sockets)
        assert fleet.sockets == pytest.approx(sockets, abs=500)
        moved = fleet.moved
        assert fleet.run(HOUR).moved - moved <= 2 * FIRST_AT_MOST


def test_if_those_who_are_moved_do_not_come_back_no_more_are():
    assert Simulation([10_000, 0], lambda fleet, origin: None).run(HOUR).moved == FIRST_AT_MOST


def test_newcomers_who_spread_do_not_hide_a_sticky_balancer():
    assert Simulation([9000, 1000], sticky, turnover=200).run(300).moved <= 4 * FIRST_AT_MOST


@pytest.mark.parametrize(
    ("weights", "wanted"), [((3, 1), [7500, 2500]), ((1, 1, 0), [5000, 5000, 0])]
)
def test_a_node_keeps_the_share_that_the_balancer_gives_it(weights, wanted):
    fleet = Simulation([10_000] + [0] * (len(weights) - 1), weighted(*weights)).run(110)
    assert fleet.sockets == pytest.approx(wanted, abs=600)


def test_a_node_that_the_balancer_is_slow_to_find_gets_its_share():
    fleet = Simulation([10_000, 0], weighted(1, 0)).run(30)
    fleet.route = in_turn
    assert fleet.run(90).busiest <= 1.2


@pytest.mark.parametrize("unfit", [0, 1, 2])
def test_nobody_is_moved_while_any_node_is_unfit(unfit):
    fleet = Simulation([9000, 0, 0], in_turn)
    fleet.unfit = {unfit}
    assert fleet.run(300).moved == 0
    fleet.unfit = set()
    assert fleet.run(110).busiest <= 1.2


def test_nobody_is_sent_back_to_a_node_that_has_just_died():
    fleet = Simulation([5000, 5000], in_turn).run(60)
    fleet.sockets[0] = 10_000
    # Its entry looks fresh until it has missed a renewal.
    fleet.run(RENEWAL)
    fleet.unfit = {1}
    assert fleet.run(60).moved == 0


def test_no_node_is_filled_beyond_what_it_can_take():
    fleet = Simulation([10_000, 0], to_the_emptiest)
    fleet.spare = [0, 1000]
    assert fleet.run(300).sockets == [9000, 1000]


def test_a_new_node_ends_a_long_pause_and_a_round_for_the_old_ones():
    balance, busy, empty = (
        Balance("a", SETTLING),
        NodeLoad(900, 0, 1, True),
        NodeLoad(0, 0, 999, True),
    )
    for now in range(HOUR):
        if balance.to_move(now, {"a": busy, "b": empty}):
            balance.on_moved(now, 0)
    loads = {"a": busy, "c": empty}
    assert balance.room_in(loads) == balance.room_in({}) == balance.to_move(HOUR, loads) == 0
    assert balance.to_move(HOUR + SETTLING, loads) > 0
