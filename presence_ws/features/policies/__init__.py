"""A room's capacity and line, its limit on devices, and a hidden count."""
