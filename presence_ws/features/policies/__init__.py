"""A room's capacity, its limit on devices, and a hidden count."""
