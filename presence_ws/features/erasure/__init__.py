"""Erasing a viewer, or a room's history."""
