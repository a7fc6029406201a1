-- The bans among some of a shard's actions, newest first. moderation.lua describes the keys.
--
-- request  from: the newest stamp to read, as text; limit: how many actions to read
-- result   the stamp of the last action, or false at the end; then for each banned viewer
--          {stamp, viewer, {room ('' is everywhere), when the ban ends or ended, room, ...}}
--#include query

local BANS = 'b'

local actions = call('ZRANGE', base .. 'orders', request.from, '-inf', 'BYSCORE', 'REV',
  'LIMIT', '0', digits(request.limit), 'WITHSCORES')
local result = {#actions == 2 * request.limit and actions[#actions]}
for i = 1, #actions, 2 do
  if sub(actions[i], 1, 1) == BANS then
    local viewer = split(actions[i], 2)
    local bans = call('HGETALL', base .. 'bans:' .. viewer)
    if #bans > 0 then result[#result + 1] = {actions[i + 1], viewer, bans} end
  end
end
return answer(result)
