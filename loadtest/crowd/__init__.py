"""Viewers by the thousand, who know how many they are.

`Crowd` runs on the caller's event loop. `Crowds` spreads the same work over processes.
"""

from loadtest.crowd.crowd import Crowd
from loadtest.crowd.options import CrowdOptions
from loadtest.crowd.processes import Crowds
from loadtest.crowd.rooms import assign_rooms
from loadtest.crowd.totals import CountCheck, CrowdTotals

__all__ = ["CountCheck", "Crowd", "CrowdOptions", "CrowdTotals", "Crowds", "assign_rooms"]
