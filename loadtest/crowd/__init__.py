"""Viewers by the thousand, who know how many they are.

`Crowd` runs on the caller's event loop. `Crowds` spreads the same work over processes.
"""

from loadtest.crowd.crowd import Crowd
from loadtest.crowd.habits import Habits
from loadtest.crowd.processes import Crowds
from loadtest.crowd.seating import seats
from loadtest.crowd.tally import Tally, Verdict

__all__ = ["Crowd", "Crowds", "Habits", "Tally", "Verdict", "seats"]
