-- Remove some of the refusals of a viewer or room, and keep out those that nodes have yet to send.
--
-- request  kind ('viewer' or 'room'), name, after (a line, or left out at first), scan
-- result   the line to go on from, or false at the end
--#include features/refusals/refusals

local MOST_MARKS = 5000

if not request.after then
  call('ZADD', ERASED, digits(now), erasure_mark(request.kind, request.name))
  call('ZREMRANGEBYSCORE', ERASED, '-inf', digits(now - HOUR))
  call('ZREMRANGEBYRANK', ERASED, '0', digits(-MOST_MARKS - 1))
  call('PEXPIRE', ERASED, digits(HOUR))
end

-- Oldest first, since a repeat moves a line to the end.
local lines = call('ZRANGE', LINES, request.after and '(' .. request.after or '-', '+', 'BYLEX',
  'LIMIT', '0', digits(request.scan))
for _, line in ipairs(lines) do
  local viewer, room = names_in(id_in(line))
  if (request.kind == 'viewer' and viewer or room) == request.name then remove(line) end
end
return cjson.encode(#lines == request.scan and lines[#lines])
