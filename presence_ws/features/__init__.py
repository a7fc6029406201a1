"""What viewers and operators get from presence, one folder each."""

from presence_ws.presence.scripts import script

SYNC = script("features/sync")
