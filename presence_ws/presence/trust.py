"""How far what Redis says of one group can be relied on."""

from enum import Flag, auto


class Trust(Flag):
    CURRENT = 0
    LATE = auto()  # some node's changes, or viewers on their way back, may be missing
    SLOW = auto()  # this node's calls are so late that an answer is not worth waiting for
    PARTIAL = auto()  # Redis has lost data, and lacks viewers until it is refilled
    DOWN = auto()  # calls fail

    @property
    def is_stale(self) -> bool:
        return self is not Trust.CURRENT

    @property
    def is_answering(self) -> bool:
        """If not, a viewer gets the last known state, rather than wait for a new one."""
        return self is Trust.CURRENT or not self & (Trust.SLOW | Trust.DOWN)

    @property
    def is_whole(self) -> bool:
        """If not, whoever seems to have gone is more likely missing."""
        return self is Trust.CURRENT or not self & (Trust.PARTIAL | Trust.DOWN)
