-- What every script starts with.
--
-- KEYS[1]  the shard's meta hash. Every other key shares its hash tag.
-- KEYS[2]  a key that never exists. Redis Cluster refuses a call whose declared keys are not all
--          present while their slot is moving, so no script ever sees half a shard.
-- ARGV[1]  the node's settings, as JSON. Times are milliseconds.
-- ARGV[2]  the request, as JSON. Tests may put `now` in it.
local FORMAT = 1  -- of what is stored
local DAY = 86400000
local call = redis.call
local config = cjson.decode(ARGV[1])
local request = cjson.decode(ARGV[2])

-- Keys are `base .. kind` or `base .. kind .. ':' .. name`. A name comes last, after the tag.
local base = string.sub(KEYS[1], 1, -#'meta' - 1)

local now = request.now
if not now then
  local time = call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Lua and cjson keep 14 digits when they turn a number into text. This keeps them all.
local function digits(number)
  return string.format('%d', number)
end

-- Names hold no control characters, so a newline joins them. The first may begin at `from`.
local function split(pair, from)
  local cut = string.find(pair, '\n', 1, true)
  return string.sub(pair, from or 1, cut - 1), string.sub(pair, cut + 1)
end

-- A command costs far more than one more argument to it, so work is done on lists where it can be.
-- This is a command on one key and all of a list, which may be empty.
local function call_on_all(command, key, list)
  return #list > 0 and call(command, key, unpack(list)) or 0
end

local function append_pair(list, first, second)
  local length = #list
  list[length + 1] = first
  list[length + 2] = second
end
