-- request  room, window (milliseconds)
-- result   {viewers, viewers who left within the window, sockets}
--#include query

local room = request.room
return answer({
  call('ZCARD', base .. 'room:' .. room),
  call('ZCOUNT', base .. 'departed:' .. room, '(' .. digits(now - request.window), '+inf'),
  sockets_in(room),
})
