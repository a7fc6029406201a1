"""The rules of presence. Nothing here does I/O or reads a clock: time is an argument."""
