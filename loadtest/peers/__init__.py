"""The servers that the benchmark compares with, each as small as is fair.

Each takes PORT PUSH_INTERVAL PING_INTERVAL and listens on 127.0.0.1. It pushes the first change at
once, merges later ones, and pings.

Centrifuge and bun_redis.js do our job: they have rooms and identities, and keep who is present in
Redis. They also take REDIS_URL JWT_KEY. The others only count one room in memory.
"""
