"""A plain account of a room, second by second, and a random audience that acts it out."""

from dataclasses import dataclass, field
from itertools import count

from tests.history.test_shows import end, start

ROOM = "show"
USERS = ("Ann", "ann", "ÉVA", "100%", "004217", "b_b", "bob")


@dataclass
class ModelVisit:
    viewer: str
    attendee: str
    start: int
    tab: object
    end: int | None = None
    is_away: bool = False
    began_by_sign_in: bool = False
    ended_by_sign_in: bool = False
    present: set = field(default_factory=set)  # seconds
    active: set = field(default_factory=set)


@dataclass
class ModelShow:
    since: int
    is_started_on_air: bool
    off_air: bool = False
    until: int | None = None


class ModelRoom:
    """Times are seconds since 1970. No two things happen in the same second."""

    def __init__(self, harness, chance):
        self.harness, self.chance = harness, chance
        self.visits, self.shows = [], []
        self._guest_numbers = count()
        self._guests = [self._new_guest() for _ in range(3)]

    @property
    def now(self):
        return self.harness.now // 1000

    @property
    def here(self):
        return {visit.viewer: visit for visit in self.visits if visit.end is None}

    async def act(self):
        actions = {self._move: 12, self._turn: 5, self._sign_in: 3, self._next_show: 1.2}
        actions[self._restart] = 0.4
        [action] = self.chance.choices(list(actions), actions.values())
        await (action if self.visits else self._move)()
        await self.wait(self.chance.choices([1, 7, 23, 61, 4000], [20, 20, 20, 10, 1])[0])

    async def wait(self, seconds):
        await self.harness.sync()
        for visit in self.here.values():
            visit.present.update(range(self.now, self.now + seconds))
            visit.active.update(() if visit.is_away else range(self.now, self.now + seconds))
        await self.harness.wait(seconds)

    def _new_guest(self):
        return f"guest:g{next(self._guest_numbers)}"

    def _come(self, viewer, browser=None):
        tab = self.harness.node.registry.connect(ROOM, viewer, "online", browser)
        self.shows = self.shows or [ModelShow(self.now, is_started_on_air=False)]
        self.visits.append(ModelVisit(viewer, viewer, self.now, tab))
        return self.visits[-1]

    def _go(self, visit):
        self.harness.node.registry.disconnect(visit.tab)
        visit.end = self.now

    async def _move(self):
        viewer = self.chance.choice([*USERS, *self._guests])
        if viewer in self.here:
            self._go(self.here[viewer])
        else:
            self._come(viewer)

    async def _turn(self):
        if self.here:
            visit = self.chance.choice(list(self.here.values()))
            visit.is_away = not visit.is_away
            self.harness.node.registry.set_status(visit.tab, "away" if visit.is_away else "online")

    async def _sign_in(self):
        """The user may have been here on another device, while the guest was."""
        guests = [guest for guest in self._guests if guest in self.here]
        users = [user for user in USERS if user not in self.here]
        if not (guests and users):
            return
        guest, user, show = self.chance.choice(guests), self.chance.choice(users), self.shows[-1]
        latest = self.here[guest]
        self._come(user, browser=guest).began_by_sign_in = latest.ended_by_sign_in = True
        await self.harness.sync()
        self._go(latest)
        for visit in (each for each in self.visits if each.viewer == guest):
            if visit is latest or (show.is_started_on_air and visit.end > show.since):
                visit.attendee = user
        self._guests[self._guests.index(guest)] = self._new_guest()

    async def _next_show(self):
        is_ending = not self.shows[-1].off_air and self.chance.random() < 0.5
        await (end if is_ending else start)(self.harness)
        self.shows[-1].until = self.now
        self.shows.append(ModelShow(self.now, not is_ending, off_air=is_ending))

    async def _restart(self):
        """The node stops, and its viewers come back to the next one."""
        stayers = list(self.here)
        for visit in self.here.values():
            self._go(visit)
        await self.harness.sync()
        await self.harness.node.stop()
        self.harness.now += 20_000
        await self.harness.start_node()
        for viewer in stayers:
            self._come(viewer)

    def seconds_of(self, show):
        return range(show.since, show.until or self.now)

    def attendees(self, show):
        """Each with the seconds in which they were there, and those in which they were active."""
        found, seconds = {}, set(self.seconds_of(show))
        for visit in (each for each in self.visits if each.present & seconds):
            present, active = found.setdefault(visit.attendee, (set(), set()))
            present |= visit.present & seconds
            active |= visit.active & seconds
        return found

    def returning(self, show):
        earlier = [
            each for each in self.shows if each.is_started_on_air and each.since < show.since
        ]
        before = {viewer for each in earlier for viewer in self.attendees(each)}
        return before.intersection(self.attendees(show), USERS)

    def counts(self, show):
        found = dict.fromkeys(self.seconds_of(show), 0)
        for visit in self.visits:
            for second in found.keys() & visit.present:
                found[second] += 1
        return found

    def turnover(self, since, until):
        came = [each.start for each in self.visits if not each.began_by_sign_in]
        went = [each.end for each in self.visits if each.end and not each.ended_by_sign_in]
        return [sum(since <= moment < until for moment in moments) for moments in (came, went)]
