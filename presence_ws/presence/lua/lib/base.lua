-- What every script starts with.
--
-- KEYS[1]  the group's hash (group.lua). On a Cluster every other key shares its hash tag.
-- KEYS[2]  a key that never exists. Redis Cluster refuses a call whose declared keys are not all
--          present while their slot is moving, so no script ever sees half a shard.
-- ARGV[1]  the node's settings, as JSON. Times are milliseconds.
-- ARGV[2]  the request, as JSON. It names a shard of the group. Tests may put `now` in it.

local FORMAT = 2  -- of what is stored
local DAY = 86400000
local SITE = ''  -- in place of a room's name
local NONE = {}
local call = redis.call
local find, format, match, sub = string.find, string.format, string.match, string.sub
local config = cjson.decode(ARGV[1])
local request = cjson.decode(ARGV[2])

local FIRST_SHARD = request.shard - request.shard % config.group_size
local LAST_SHARD = FIRST_SHARD + config.group_size - 1

-- Keys are `base .. kind` or `base .. kind .. ':' .. name`. A name comes last, after the tag.
local function base_of(shard)
  return config.prefix .. ':{' .. sub(config.tags, 4 * shard + 1, 4 * shard + 3) .. '}:'
end
local base = base_of(request.shard)
local home = base_of(FIRST_SHARD)  -- of the keys that the whole group shares

local now = request.now
if not now then
  local time = call('TIME')
  now = time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Redis runs a script from its first line at every call, and to define all of its functions costs
-- as much as ten visits do. So a node's regular call defines only what the usual viewer needs,
-- until it calls define_the_rest(). `body` must do nothing but define.
local undefined = {}

local function on_demand(body)
  if request.lease then undefined[#undefined + 1] = body else body() end
end

local function define_the_rest()
  local bodies = undefined
  undefined = NONE
  for _, body in ipairs(bodies) do body() end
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

local function is_guest(viewer)
  return find(viewer, '^guest:') ~= nil
end

-- A command costs far more than one more argument to it, so work is done on lists where it can be.
-- This is a command on one key and all of a list, which may be empty. It adds up the answers.
local function call_on_all(command, key, list, option)
  local PART = 4000  -- Lua's unpack stops short of 8,000. This is even, so pairs stay whole.
  local sum = 0
  for first = 1, #list, PART do
    local last = first + PART <= #list and first + PART - 1 or #list
    sum = sum + (option and call(command, key, option, unpack(list, first, last))
      or call(command, key, unpack(list, first, last)))
  end
  return sum
end

-- For a command's score and member, or field and value.
local function append_pair(list, first, second)
  local length = #list
  list[length + 1] = first
  list[length + 2] = second
end

-- The list under that key of a table, which is made if need be.
local function list_in(lists, key)
  local list = lists[key]
  if not list then
    list = {}
    lists[key] = list
  end
  return list
end

-- A sorted set's lowest score, at or above `from`, and the member that has it.
local function first_score(key, from)
  local first = call('ZRANGE', key, from or '-inf', '+inf', 'BYSCORE',
    'LIMIT', '0', '1', 'WITHSCORES')
  return tonumber(first[2]), first[1]
end
