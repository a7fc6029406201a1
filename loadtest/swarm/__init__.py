"""Fill rooms, churn them and check them. This needs only what the server itself needs."""

from loadtest.crowd.rooms import room_names
from loadtest.swarm.plan import Plan, perform, progress
from loadtest.swarm.report import CROWD_LIMIT, SwarmReport

__all__ = ["CROWD_LIMIT", "Plan", "SwarmReport", "perform", "progress", "room_names"]
