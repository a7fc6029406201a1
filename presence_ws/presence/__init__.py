"""The engine: who is where, in the node and in Redis. It knows no feature."""
