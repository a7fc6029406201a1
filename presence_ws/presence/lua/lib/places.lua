-- A place is a room, or the site. A viewer is in its set for as long as their record there
-- (entries.lua) has a status. Nothing else changes a set, so the two always agree.
--
-- of a room        of the site
-- room:<room>      online  sorted set  viewer -> stamp of arrival
-- holds:<room>     holds:  hash        viewer -> their record, unless the stamp implies it
-- departed:<room>  seen    sorted set  viewer -> when they left, for an hour or until they return.
--                                      That is in milliseconds for a room, and a stamp on the site.
--
-- Changes gather in a place's `pending` until places.save(). holds.lua puts the usual arrival or
-- leave straight there, and editing.lua any other.
--#include changes
--#include entries
--#include events
--#include timers

-- A date that is older than this is late. History takes any other to be now.
local ON_TIME_FROM = now - 1000

local places = {
  all = {},         -- those that this call has opened
  on_record = {},   -- functions(place, record) that run first as a record is saved, and may edit it
  on_settled = {},  -- functions(place, record) that run once its `status` is known
  on_save = {},     -- functions(place, pending) that run just before the set is changed
}
do
  local LONG_LIST = 10
  local by_name = {}

  -- What is about to be written. Each of these is made when it is first used:
  --   arrived, scores   viewers, and pairs of a score and a viewer
  --   gone, left_at     viewers, and pairs for the set of the departed
  --   writes, deletes   of stored records
  --   dates             viewer -> when they arrived or went, if that is late
  --   away, online      viewers whose status in a room has become that
  --   records, order    those that are loaded, by viewer and as a list
  local PENDING = {__index = function(pending, name)
    pending[name] = {}
    return pending[name]
  end}

  local function nothing_pending()
    return setmetatable({}, PENDING)
  end

  function places.open(room)
    local place = by_name[room]
    if place then return place end
    local is_site = room == SITE
    local own = is_site and home or base_of(shard_of(room))
    place = {
      room = room, is_site = is_site, base = own, pending = nothing_pending(),
      set = is_site and own .. 'online' or own .. 'room:' .. room,
      holds = own .. 'holds:' .. room,
      departed = is_site and own .. 'seen' or own .. 'departed:' .. room,
      unit = is_site and 1000 or 1,  -- of the departed's scores, in a millisecond
    }
    by_name[room], places.all[#places.all + 1] = place, place
    return place
  end

  -- As the set stands before what is pending.
  function places.count(place)
    place.count = place.count or call('ZCARD', place.set)
    return place.count
  end

  -- One of the lists in `pending`, to be read only.
  function places.peek(pending, name)
    return rawget(pending, name) or NONE
  end

  -- Each viewer's stored record, and their stamp. The site's records are always stored, so there
  -- the stamps are not needed to tell who is unknown.
  function places.look_up(place, viewers)
    if place.is_site then return call('HMGET', place.holds, unpack(viewers)), NONE end
    -- Most rooms have no stored record at all.
    local has_records = #viewers < LONG_LIST or call('EXISTS', place.holds) == 1
    local texts = has_records and call('HMGET', place.holds, unpack(viewers)) or NONE
    return texts, places.count(place) > 0 and call('ZMSCORE', place.set, unpack(viewers)) or NONE
  end

  -- Redis keeps up to some hundreds of fields as a list, which it searches for each one. A long
  -- value turns that into a hash table, and it stays one when the value is gone.
  local function note_hash_growth(key, added)
    local SHORT_LIST, LONG_VALUE = 16, 65
    local size = added > 0 and call('HLEN', key) or 0
    if size > SHORT_LIST and size - added <= SHORT_LIST then
      call('HSET', key, '', string.rep('-', LONG_VALUE))
      call('HDEL', key, '')
    end
  end

  function places.save(place)
    local pending, peek = place.pending, places.peek
    if not next(pending) then return end
    if #peek(pending, 'order') > 0 then places.settle(place, pending) end
    for _, hook in ipairs(places.on_save) do hook(place, pending) end

    local arrived, gone = peek(pending, 'arrived'), peek(pending, 'gone')
    call_on_all('ZADD', place.set, peek(pending, 'scores'))
    call_on_all('ZREM', place.set, gone)
    call_on_all('ZADD', place.departed, peek(pending, 'left_at'), 'GT')
    call_on_all('ZREM', place.departed, arrived)
    note_hash_growth(place.holds, call_on_all('HSET', place.holds, peek(pending, 'writes')))
    call_on_all('HDEL', place.holds, peek(pending, 'deletes'))
    place.count = place.count and place.count + #arrived - #gone
    place.pending = nothing_pending()
  end
end
