-- A consumer has reported all that it had lost when events_look.lua gave this position.
--
-- request  consumer, epoch, head, missed, sent
--#include stream

local consumer, at = request.consumer, stream.position()
-- In another epoch the numbers may mean other events.
if at.epoch ~= request.epoch or request.head < at.told then return 'false' end
at.told, at.reset_sent = request.head, request.sent
call('HSET', base .. 'meta', 'reset_told:' .. consumer, digits(at.told),
  'reset_sent:' .. consumer, digits(at.reset_sent))
if at.missed > request.missed and not stream.is_reported(at, at.cursor) then
  call('HSET', base .. 'missed', consumer, digits(at.missed - request.missed))
else
  call('HDEL', base .. 'missed', consumer)
end
return 'true'
