-- A group's share of the site's figures.
--
-- request  window (milliseconds)
-- result   {viewers, viewers who left within the window, sockets in rooms, occupied rooms}
--#include query

local rooms = 0
for shard = FIRST_SHARD, LAST_SHARD do rooms = rooms + call('ZCARD', base_of(shard) .. 'rooms') end

return answer({
  call('ZCARD', home .. 'online'),
  call('ZCOUNT', home .. 'seen', digits((now - request.window + 1) * 1000), '+inf'),
  sockets_in(SITE),
  rooms,
})
