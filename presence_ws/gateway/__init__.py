"""The side of a node that faces viewers: sockets, polls and heartbeats."""
