-- Where a consumer stands. This claims nothing, so any node may ask at any time.
--
-- request  consumer
-- result   see StreamPosition in presence/events.py
--#include stream

local at = stream.position()
local oldest = call('XRANGE', base .. 'events', digits(at.cursor + 1), '+', 'COUNT', '1')[1]
return {
  at.epoch, at.cursor, at.head, at.owed and 1 or 0, at.told, at.missed, at.sent,
  oldest and tonumber(oldest[2][4]) or 0,
  call('HGET', base .. 'meta', 'failure:' .. request.consumer) or '',
  call('EXISTS', base .. 'straggler:' .. request.consumer),
}
