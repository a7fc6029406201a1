-- Remove a departed viewer's id from a shard, a page of its rooms at a time.
--
-- request  viewer, place ('0' at first), patient (stop at a set that the viewer has not left yet)
-- result   the next place; '0' when the shard is done and the archiver has been told;
--          false to ask for the same place again
--#include figures

local viewer = request.viewer
local page = call('ZSCAN', base .. 'audiences', request.place, 'COUNT', '500')
local place = page[1]

local function is_still_in(set)
  return request.patient and call('ZSCORE', base .. set, viewer)
end

if is_still_in('online') then place = false end
for i = 1, #page[2], 2 do
  local room = page[2][i]
  if is_still_in('room:' .. room) then place = false end
  if call('ZREM', base .. 'departed:' .. room, viewer) == 1 then shard.touch(room) end
end
if place == '0' then
  call('ZREM', base .. 'seen', viewer)
  call('ZREM', base .. 'users', viewer)
  roll_call.report('viewer_erased', viewer)
end
shard.commit()
return cjson.encode(place)
