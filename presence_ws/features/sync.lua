-- The script of a node's regular call: the engine's, with the part of each feature.
--#include sync
--#include features/counts/additions
--#include features/members/members
--#include features/moderation/moderation
--#include features/policies/devices
--#include features/policies/seats
--#include features/profiles/profiles
--#include features/statuses/statuses
--#include features/heartbeats/heartbeats

return sync.run()
