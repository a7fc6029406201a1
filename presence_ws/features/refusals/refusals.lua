-- The last hour's refusals. All are in the first shard.
--
-- An id is: viewer \n room \n code \n a digest of what else its repeats share.
-- A line is: when it was last repeated, in 13 digits, and then the id. So lines sort by time.
--
-- refusals          hash        id -> at \n first at \n times \n its other fields, as JSON
-- refusals:lines    sorted set  every entry's line, all with the score 0
-- refusals:spare    sorted set  likewise, of those that go first when the list is full
-- refusals:users    hash        viewer -> how many of their entries are not spare
-- refusals:dropped  hash        minute -> refusals in it that have no entry
-- refusals:erased   sorted set  a digest of a viewer or room -> when it was erased
-- refusals:sent:N   string      the number of node N's last batch
--#include base

local HOUR, MINUTE = 3600000, 60000
local ENTRIES = base .. 'refusals'
local LINES, SPARE, USERS = ENTRIES .. ':lines', ENTRIES .. ':spare', ENTRIES .. ':users'
local DROPPED, ERASED = ENTRIES .. ':dropped', ENTRIES .. ':erased'

local function line_of(at, id)
  return format('%013d', at) .. id
end

local function id_in(line)
  return sub(line, 14)
end

-- The viewer, the room and the code.
local function names_in(id)
  return match(id, '^([^\n]*)\n([^\n]*)\n([^\n]*)\n')
end

-- At, first at, times and the other fields. Nothing if there is no such entry.
local function read_entry(id)
  local entry = call('HGET', ENTRIES, id)
  if not entry then return end
  local at, first_at, times, rest = match(entry, '^(%d+)\n(%d+)\n(%d+)\n(.*)')
  return tonumber(at), tonumber(first_at), tonumber(times), rest
end

local function remove(line)
  local id = id_in(line)
  call('HDEL', ENTRIES, id)
  call('ZREM', LINES, line)
  if call('ZREM', SPARE, line) == 0 then
    local viewer = names_in(id)
    if call('HINCRBY', USERS, viewer, '-1') <= 0 then call('HDEL', USERS, viewer) end
  end
end

-- Up to `most` lines of the last hour, newest first, from before the line `before` if it is given.
local function newest_lines(before, most)
  return call('ZRANGE', LINES, before and '(' .. before or '+', '[' .. line_of(now - HOUR, ''),
    'BYLEX', 'REV', 'LIMIT', '0', digits(most))
end

-- The sum for the last hour. Older minutes are deleted if `tidy`.
local function dropped_lately(tidy)
  local sum, minutes = 0, call('HGETALL', DROPPED)
  for i = 1, #minutes, 2 do
    if (minutes[i] + 1) * MINUTE > now - HOUR then
      sum = sum + minutes[i + 1]
    elseif tidy then
      call('HDEL', DROPPED, minutes[i])
    end
  end
  return sum
end

local function erasure_mark(kind, name)
  return sub(redis.sha1hex(base .. kind .. name), 1, 12)
end
