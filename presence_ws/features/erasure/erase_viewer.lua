-- Remove a departed viewer's id from a shard, a page of its rooms at a time.
--
-- request  viewer, cursor ('0' at first), wait (stop at a set that the viewer has not left yet)
-- result   the next cursor; '0' when the shard is done and the archiver has been told;
--          false to ask for the same cursor again
--#include erased
--#include figures

local viewer = request.viewer
local page = call('ZSCAN', base .. 'audiences', request.cursor, 'COUNT', '500')
local cursor = page[1]

local function is_still_in(set)
  return request.wait and call('ZSCORE', set, viewer)
end

if is_still_in(home .. 'online') then cursor = false end
for i = 1, #page[2], 2 do
  local room = page[2][i]
  if is_still_in(base .. 'room:' .. room) then cursor = false end
  if call('ZREM', base .. 'departed:' .. room, viewer) == 1 then
    changes.note(ROOM_CHANGED, room)
  end
end
if cursor == '0' then
  call('ZREM', home .. 'seen', viewer)
  if call('ZREM', base .. 'users', viewer) == 1 then changes.note(STATUS_CHANGED, viewer) end
  call('DEL', base .. 'profile:' .. viewer)
  erased.note(viewer)
  if config.archive then events.add(request.shard, {'figures.viewer_erased', viewer, false}) end
end
group.commit()
return cjson.encode(cursor)
