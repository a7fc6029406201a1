-- Reads the list of a room's members. members.lua writes it.
--
-- listed:<room>  sorted set  user -> stamp of arrival, as in the room's set
--#include paging

-- `page` is as for paging.read, newest first.
-- Returns {the size of the list, {{user, stamp, record}, ...}}.
local function read_members(own, room, page)
  local key, users, items = own .. 'listed:' .. room, {}, {}
  local flat = page.after and paging.read(key, page)
    or call('ZRANGE', key, '0', digits(page.limit - 1), 'REV', 'WITHSCORES')
  for i = 1, #flat, 2 do users[#users + 1] = flat[i] end
  local texts = #users > 0 and call('HMGET', own .. 'holds:' .. room, unpack(users))
  for i, user in ipairs(users) do items[i] = {user, flat[2 * i], texts[i] or ''} end
  local is_all = not page.after and #users < page.limit
  return {is_all and #users or call('ZCARD', key), items}
end
