-- What every script starts with.
--
-- KEYS[1]  the shard's meta hash. Every other key shares its hash tag.
-- KEYS[2]  a key that never exists. Redis Cluster refuses a call whose declared keys are not all
--          present while their slot is moving, so no script ever sees half a shard.
-- ARGV[1]  the node's settings, as JSON. Times are milliseconds.
-- ARGV[2]  the request, as JSON. Tests may put `now` in it.
local FORMAT = 1  -- of what is stored
local DAY = 86400000
local call, find, format, sub = redis.call, string.find, string.format, string.sub
local config = cjson.decode(ARGV[1])
local request = cjson.decode(ARGV[2])

-- Keys are `base .. kind` or `base .. kind .. ':' .. name`. A name comes last, after the tag.
local base = sub(KEYS[1], 1, -#'meta' - 1)

local now = request.now
if not now then
  local time = call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Lua and cjson keep 14 digits when they turn a number into text. This keeps them all.
local function digits(number)
  return format('%d', number)
end

-- A missing value is zero. Lua's own tonumber parses its text twice.
local function to_number(text)
  return text and text + 0 or 0
end

-- Names hold no control characters, so a newline joins them. The first may begin at `from`.
local function split(pair, from)
  local cut = find(pair, '\n', 1, true)
  return sub(pair, from or 1, cut - 1), sub(pair, cut + 1)
end

-- A command costs far more than one more argument to it, so work is done on lists where it can be.
-- This is a command on one key and all of a list, which may be empty.
local function call_on_all(command, key, list)
  return #list > 0 and call(command, key, unpack(list)) or 0
end

-- For a command's score and member, or field and value.
local function append_pair(list, first, second)
  local length = #list
  list[length + 1] = first
  list[length + 2] = second
end

-- Call this after adding fields to a hash that may grow large. Redis keeps up to some hundreds of
-- fields as a list, which it searches for each one. A long value turns that into a hash table, and
-- it stays one when the value is gone.
local function note_hash_growth(key, added)
  local SHORT_LIST, LONG_VALUE = 16, 65
  local size = added > 0 and call('HLEN', key) or 0
  if size > SHORT_LIST and size - added <= SHORT_LIST then
    call('HSET', key, '', string.rep('-', LONG_VALUE))
    call('HDEL', key, '')
  end
end
