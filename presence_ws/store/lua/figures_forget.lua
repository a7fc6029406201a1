-- Remove a departed viewer's id from a shard, a page of its rooms at a time.
--
-- request  viewer, place ('0' at first)
-- result   the next place; '0' when the shard is done and the archiver has been told
--#include figures

local viewer = request.viewer
local page = call('ZSCAN', base .. 'audiences', request.place, 'COUNT', '500')
for i = 1, #page[2], 2 do
  if call('ZREM', base .. 'departed:' .. page[2][i], viewer) == 1 then shard.touch(page[2][i]) end
end
if page[1] == '0' then
  call('ZREM', base .. 'seen', viewer)
  call('ZREM', base .. 'users', viewer)
  roll_call.report('viewer_erased', viewer)
end
shard.commit()
return cjson.encode(page[1])
