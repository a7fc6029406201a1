-- The tabs behind a hold's heartbeats, so that one tab's goodbye ends no other's presence.
--
-- tabs:<digest of a hold>  string  JSON: tab -> {weight, end on the shard's clock}
--
-- Weight zero is a goodbye. Until it ends, that tab's beats are taken to have been sent before it.
-- The key expires with its last entry, and its name has no viewer's id that an erasure must find.
--#include shard

local tabs = modules.define(function(tabs)
  local MAX_TABS, GOODBYE_WINS = 16, 10000  -- also in core/beats.py

  local function key_of(hold)
    return base .. 'tabs:' .. sub(redis.sha1hex(hold), 1, 20)
  end

  local function load(key)
    local entries = cjson.decode(call('GET', key) or '{}')
    for tab, entry in pairs(entries) do
      if entry[2] <= meta.clock then entries[tab] = nil end
    end
    return entries
  end

  -- Goodbyes are given up first, and then the beats that end soonest.
  local function is_worth_less(entry, other)
    if (entry[1] == 0) ~= (other[1] == 0) then return entry[1] == 0 end
    return entry[2] < other[2]
  end

  local function save(key, entries)
    local count, least, ends = 0, nil, meta.clock + 1
    for tab, entry in pairs(entries) do
      count, ends = count + 1, math.max(ends, entry[2])
      if not least or is_worth_less(entry, entries[least]) then least = tab end
    end
    if count > MAX_TABS then entries[least] = nil end
    call('SET', key, cjson.encode(entries), 'PX', digits(ends - meta.clock))
  end

  -- The best weight among the tabs that are beating, and for how long the last of them lasts.
  local function sum_up(entries)
    local weight, ends = 0, meta.clock
    for _, entry in pairs(entries) do
      if entry[1] > 0 then weight, ends = math.max(weight, entry[1]), math.max(ends, entry[2]) end
    end
    return weight, ends - meta.clock
  end

  -- Returns the weight for the whole hold, or nil if the tab has said goodbye.
  function tabs.beat(hold, tab, weight, lasts)
    local key = key_of(hold)
    local entries = load(key)
    local last = entries[tab]
    if last and last[1] == 0 then return nil end
    entries[tab] = {weight, math.max(meta.clock + lasts, last and last[2] or 0)}
    save(key, entries)
    return (sum_up(entries))
  end

  -- `tab` may be nil. Returns the weight that it had, and the weight and time left of the others.
  function tabs.goodbye(hold, tab, lasts)
    local key, own_weight = key_of(hold), 0
    local entries = load(key)
    if tab then
      own_weight = entries[tab] and entries[tab][1] or 0
      entries[tab] = {0, meta.clock + math.min(lasts, GOODBYE_WINS)}
      save(key, entries)
    end
    return own_weight, sum_up(entries)
  end

  function tabs.forget(hold)
    call('DEL', key_of(hold))
  end
end)
