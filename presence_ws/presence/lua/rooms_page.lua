-- A shard's rooms, busiest first and then by name.
--
-- request  limit, after: {minus a count, a room}, which need not be in the set
-- result   room, minus its count, room, ...
--#include query

local key = base .. 'rooms'

-- Redis orders names by their bytes, but Lua's < follows the server's locale.
local function is_after(name, other)
  for i = 1, math.min(#name, #other) do
    local difference = string.byte(name, i) - string.byte(other, i)
    if difference ~= 0 then return difference > 0 end
  end
  return #name > #other
end

-- Thousands of rooms may share a count, so the name is found among them by bisection.
local function rank_after(score, room)
  local low, high = call('ZCOUNT', key, '-inf', '(' .. score), call('ZCOUNT', key, '-inf', score)
  while low < high do
    local middle = math.floor((low + high) / 2)
    if is_after(call('ZRANGE', key, digits(middle), digits(middle))[1], room) then
      high = middle
    else
      low = middle + 1
    end
  end
  return low
end

local first = request.after and rank_after(unpack(request.after)) or 0
return answer(call('ZRANGE', key, digits(first), digits(first + request.limit - 1), 'WITHSCORES'))
