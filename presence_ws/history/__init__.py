"""Everything that knows SQL. Only `client` runs in a node; the rest runs in its child process."""
