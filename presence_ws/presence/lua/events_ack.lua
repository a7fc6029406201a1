-- Move a consumer's cursor, give up its claim, and trim the stream behind the slowest consumer.
--
-- request  as for acknowledge(), with token and through
--          missed (how many of the events were lost),
--          reset (the number of a presence.reset event in the page),
--          sent (whether the others were delivered), failure (see stream.lua)
-- result   whether the claim was still good
--#include acknowledge

if not acknowledge(request.token, request.through) then return 'false' end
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
return 'true'
