-- A consumer has reported all that it had lost when events_look.lua gave this position. What it
-- has lost since then is still owed.
--
-- request  consumer, epoch, head, missed
--#include stream

local consumer, at = request.consumer, stream.position()
-- In another epoch the numbers may mean other events.
if at.epoch ~= request.epoch then return 'false' end
if at.missed > request.missed then
  call('HSET', base .. 'missed', consumer, digits(at.missed - request.missed))
else
  call('HDEL', base .. 'missed', consumer)
end
if request.head > at.told then
  call('HSET', KEYS[1], 'reset_told:' .. consumer, digits(request.head))
end
return 'true'
