"""A room's count, as its viewers see it."""
