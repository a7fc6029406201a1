"""The names that `--demo` sets aside for its own rooms and visitors."""

DEMO_PREFIX = "presence-demo:"
DEMO_ROOMS = DEMO_PREFIX + "*"
