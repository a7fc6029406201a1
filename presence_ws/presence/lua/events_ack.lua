-- Move a consumer's cursor, give up its claim, and trim the stream behind the slowest consumer.
--
-- request  consumer, consumers (all that this node knows), token,
--          through (the last event dealt with), missed (how many of those were lost),
--          reset (the number of a presence.reset event in the page),
--          sent (whether the others were delivered), failure (see stream.lua)
-- result   whether the claim was still good. If not, the events will be read again: Redis may
--          have lost its data meanwhile, and `through` may now mean other events.
--#include stream

-- A consumer that this node does not know is being rolled out, or was removed. Its events are kept
-- this long: enough for the first case, and not for ever in the second.
local UNKNOWN_CONSUMER_WAIT = 600000

local claim = base .. 'claim:' .. request.consumer
if call('GET', claim) ~= request.token then return 'false' end
call('DEL', claim)
call('HSET', base .. 'cursors', request.consumer, digits(request.through))
if request.sent then
  call('HSET', base .. 'meta', 'sent:' .. request.consumer, digits(request.through))
end
if request.missed > 0 and not stream.is_reported(stream.position(), request.through) then
  call('HINCRBY', base .. 'missed', request.consumer, digits(request.missed))
end
if request.reset > 0 then
  call('HSET', base .. 'meta', 'reset_due:' .. request.consumer, digits(request.reset))
end
if request.failure ~= '' then
  call('HSET', base .. 'meta', 'failure:' .. request.consumer, request.failure)
end

local cursors, stored = {}, call('HGETALL', base .. 'cursors')
for i = 1, #stored, 2 do cursors[stored[i]] = tonumber(stored[i + 1]) end
local trimmed, slowest = cursors[''] or 0, request.through
cursors[''] = nil
for _, consumer in ipairs(request.consumers) do
  slowest = math.min(slowest, cursors[consumer] or trimmed)
  cursors[consumer] = nil
end
for _, cursor in pairs(cursors) do
  if trimmed <= cursor and cursor < slowest then
    local unread = call('XRANGE', base .. 'events', digits(cursor + 1), '+', 'COUNT', '1')[1]
    if unread and now - tonumber(unread[2][4]) < UNKNOWN_CONSUMER_WAIT then slowest = cursor end
  end
end
if slowest > trimmed then
  call('HSET', base .. 'cursors', '', digits(slowest))
  call('XTRIM', base .. 'events', 'MINID', digits(slowest + 1))
end
return 'true'
