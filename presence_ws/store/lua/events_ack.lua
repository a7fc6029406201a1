-- Move a consumer's cursor, give up its claim, and trim the stream behind the slowest consumer.
--
-- request  consumer, consumers (all of them), token, through (the last event dealt with)
-- result   whether the claim was still good. If not, the events will be read again: Redis may
--          have lost its data meanwhile, and `through` may now mean other events.
--#include base

local claim = base .. 'claim:' .. request.consumer
if call('GET', claim) ~= request.token then return 'false' end
call('DEL', claim)
call('HSET', base .. 'cursors', request.consumer, digits(request.through))

local marks = call('HMGET', base .. 'cursors', '', unpack(request.consumers))
local trimmed, slowest = tonumber(marks[1]) or 0, request.through
for i = 2, #marks do slowest = math.min(slowest, tonumber(marks[i]) or trimmed) end
if slowest > trimmed then
  call('HSET', base .. 'cursors', '', digits(slowest))
  call('XTRIM', base .. 'events', 'MINID', digits(slowest + 1))
end
return 'true'
