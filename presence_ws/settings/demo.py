"""The names that `--demo` sets aside for its own rooms and visitors."""

DEMO_PREFIX = "presence-demo:"
DEMO_ROOMS = DEMO_PREFIX + "*"
# The room of its first page, and of the embed code that the page offers.
DEMO_LOBBY = "lobby"
