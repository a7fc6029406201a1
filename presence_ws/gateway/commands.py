"""What a viewer may ask of an open socket."""

# Of one socket.
MAX_ROOMS = 100
MAX_WATCHED_ROOMS = 200
MAX_RANKINGS = 10
MAX_WATCHED_VIEWERS = 1000
# Rooms in one ranking.
MAX_RANKED = 100
