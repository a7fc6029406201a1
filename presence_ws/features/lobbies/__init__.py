"""Lists and rankings of rooms, followed without entering them."""
