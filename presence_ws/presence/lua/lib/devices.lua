-- The devices of each user in a room whose policy limits them. The newest stay.
--
-- devices:<digest of room \n user>  string  JSON: device -> entry
--
-- entry  since: when it came, in milliseconds. It keeps that place if it reconnects.
--        leases: of the nodes where it has a socket; beats_until: on the shard's clock
--        replaced_at: it may come back only with a new visit
--        untold: it was replaced while beating, and has not beaten since
--
-- The key's name has no viewer's id that an erasure must find. Nodes prolong it (core/devices.py).
--#include policies
--#include removals

local devices = modules.define(function(devices)
  local DEPARTED_KEPT = 16
  local ANONYMOUS = '^~'  -- a socket with no guest id, which cannot come back as the same device
  local is_live_lease = {}

  local function key_of(row)
    return base .. 'devices:' .. sub(redis.sha1hex(row.room .. '\n' .. row.viewer), 1, 20)
  end

  local function load(key)
    return cjson.decode(call('GET', key) or '{}')
  end

  local function save(key, entries)
    if next(entries) then
      call('SET', key, cjson.encode(entries), 'PX', digits(DAY))
    else
      call('DEL', key)
    end
  end

  local function has_socket(entry)
    for lease in pairs(entry.leases) do
      if is_live_lease[lease] == nil then
        is_live_lease[lease] = call('ZSCORE', base .. 'leases', lease)
      end
      if not is_live_lease[lease] then entry.leases[lease] = nil end
    end
    return next(entry.leases) ~= nil
  end

  local function is_beating(entry)
    return (entry.beats_until or 0) > meta.clock
  end

  local function is_present(entry)
    return not entry.replaced_at and (has_socket(entry) or is_beating(entry))
  end

  -- Within one millisecond, the device of the row came last.
  local function newest_first(entries, latest)
    local names = {}
    for name in pairs(entries) do names[#names + 1] = name end
    table.sort(names, function(a, b)
      if entries[a].since ~= entries[b].since then return entries[a].since > entries[b].since end
      if a == latest or b == latest then return b ~= latest end
      return a < b
    end)
    return names
  end

  local function enforce(row, entries, limit)
    local present, departed = 0, 0
    for _, name in ipairs(newest_first(entries, row.device)) do
      local entry = entries[name]
      if not is_present(entry) then
        departed = departed + 1
        if departed > DEPARTED_KEPT then entries[name] = nil end
      elseif present < limit then
        present = present + 1
      else
        entry.replaced_at, entry.untold, entry.beats_until = now, is_beating(entry), nil
        if has_socket(entry) then removals.post(row.room, row.viewer, name) end
      end
    end
  end

  local function note_arrival(lease, row, entries)
    local entry = entries[row.device] or {since = row.at, leases = {}}
    if row.is_new and row.at >= (entry.replaced_at or 0) and not is_present(entry) then
      entry.since, entry.replaced_at, entry.untold = row.at, nil, nil
      removals.withdraw(row.room, row.viewer, row.device)
    end
    entries[row.device] = entry
    if not row.lasts then
      entry.leases[lease] = 1
      if entry.replaced_at then removals.post(row.room, row.viewer, row.device) end
    elseif not entry.replaced_at then
      entry.beats_until = meta.clock + row.lasts
    end
  end

  local function note_departure(lease, row, entries)
    local entry = entries[row.device]
    if not entry then return end
    if row.lasts then entry.beats_until = nil else entry.leases[lease] = nil end
    if find(row.device, ANONYMOUS) then entries[row.device] = nil end
  end

  -- The state of a device on one node. It does no harm if it comes twice.
  --
  -- row  room, viewer, device; is_here; at: when its latest visit began there
  --      is_new: that visit is no reconnect; lasts: milliseconds, and only for heartbeats
  function devices.note(lease, row)
    local key, limit = key_of(row), policies.of(row.room).devices
    local entries = load(key)
    if row.is_here then
      note_arrival(lease, row, entries)
      enforce(row, entries, limit or math.huge)
    else
      note_departure(lease, row, entries)
    end
    save(key, entries)
  end

  -- `ask` is as in seats.lua. A client that never says `resume` on its beats is still told, once.
  function devices.is_replaced(ask)
    local key = key_of(ask)
    local entries = load(key)
    local entry = entries[ask.device]
    if not (entry and entry.replaced_at) then return false end
    if ask.by_beat and entry.untold then
      entry.untold = nil
      save(key, entries)
      return true
    end
    return ask.resume
  end
end)
