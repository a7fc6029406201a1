"""The servers that the benchmark compares with: the smallest fair count rooms.

Each takes PORT PUSH_INTERVAL PING_INTERVAL and listens on 127.0.0.1. It tells a newcomer the count,
pushes the first change at once, merges later ones, and pings. Its message has the shape of ours.
None has identities, a second node, or anything stored.
"""
