-- A shard's share of the site's figures.
--
-- request  window (milliseconds)
-- result   {viewers, viewers who left within the window, sockets, occupied rooms}
--#include query

return answer({
  call('ZCARD', base .. 'online'),
  call('ZCOUNT', base .. 'seen', digits((now - request.window + 1) * 1000), '+inf'),
  tonumber(call('HGET', KEYS[1], 'connections')) or 0,
  call('ZCARD', base .. 'rooms'),
})
