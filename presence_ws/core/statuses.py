"""A viewer's status on the site."""

from typing import Literal

ViewerStatus = Literal["offline", "away", "online"]
