-- Remove a departed viewer's id from a shard, a page of its rooms at a time.
--
-- request  viewer, cursor ('0' at first), wait (stop at a set that the viewer has not left yet)
-- result   the next cursor; '0' when the shard is done and the archiver has been told;
--          false to ask for the same cursor again
--#include erased
--#include figures
--#include members
--#include status_log

local viewer = request.viewer
local page = call('ZSCAN', base .. 'audiences', request.cursor, 'COUNT', '500')
local cursor = page[1]

local function is_still_in(set)
  return request.wait and call('ZSCORE', base .. set, viewer)
end

if is_still_in('online') then cursor = false end
for i = 1, #page[2], 2 do
  local room = page[2][i]
  if is_still_in('room:' .. room) then cursor = false end
  if call('ZREM', base .. 'departed:' .. room, viewer) == 1 then shard.touch(room) end
  if config.member_rooms and member_list.has_record(room, viewer) then
    members.recheck(room, viewer)
  end
end
if cursor == '0' then
  if meta.watched_until > 0 then status_log.erase(viewer) end
  call('ZREM', base .. 'seen', viewer)
  call('ZREM', base .. 'users', viewer)
  erased.note(viewer)
  shard.emit_for_archiver('viewer_erased', viewer)
end
shard.commit()
return cjson.encode(cursor)
