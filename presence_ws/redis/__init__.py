"""Reaching Redis: URLs, connections, topologies, pub/sub and the embedded server.

Nothing here knows what presence-ws stores. That is `presence_ws.presence`.
"""
