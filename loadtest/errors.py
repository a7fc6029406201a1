class LoadError(Exception):
    """A run cannot go on. The message is the one line that the user sees."""
