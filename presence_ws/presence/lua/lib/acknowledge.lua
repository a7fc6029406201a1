-- Ends a consumer's work on a page of the shard at `base`. See stream.lua for the keys.
--#include stream

-- Move the cursor to the event `through`, give up the claim, and trim the stream behind the
-- slowest consumer.
--
-- request  consumer, consumers (all that this node knows)
-- result   whether the claim was still good. If not, the events will be read again: Redis may
--          have lost its data meanwhile, and `through` may now mean other events.
local function acknowledge(token, through)
  -- A consumer that this node does not know is being rolled out, or was removed. Its events are
  -- kept this long: enough for the first case, and not for ever in the second.
  local UNKNOWN_CONSUMER_WAIT = 600000

  local claim = base .. 'claim:' .. request.consumer
  if call('GET', claim) ~= token then return false end
  call('DEL', claim)
  call('HSET', base .. 'cursors', request.consumer, digits(through))

  local cursors, stored = {}, call('HGETALL', base .. 'cursors')
  for i = 1, #stored, 2 do cursors[stored[i]] = tonumber(stored[i + 1]) end
  local trimmed, slowest = cursors[''] or 0, through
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
  return true
end
