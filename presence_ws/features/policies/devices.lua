-- The devices of each user in a room whose policy limits them. The newest stay.
--
-- entry  d  a device that is connected: 'v' for a new visit or 'r' for a reconnect, when that
--           began, a space and its name
--
-- What must outlast a device's connections is kept beside the record, for a day. That key's name
-- has no viewer's id that an erasure must find.
--
-- devices:<digest of room \n user>  string  JSON: device -> {since, replaced_at, untold}
--     since: it keeps that place if it reconnects; replaced_at: only a new visit brings it back
--     untold: it was replaced while beating, and has not beaten since
--#include features/policies/policies
--#include editing

local devices = {}
on_demand(function()
  local DEPARTED_KEPT = 16

  local function load(place, viewer)
    local key = place.base .. 'devices:' .. sub(redis.sha1hex(place.room .. '\n' .. viewer), 1, 20)
    local text = call('GET', key)
    return cjson.decode(text or '{}'), key, text
  end

  local function newest_first(known)
    local names = {}
    for name in pairs(known) do names[#names + 1] = name end
    table.sort(names, function(a, b)
      if known[a].since ~= known[b].since then return known[a].since > known[b].since end
      return a < b
    end)
    return names
  end

  local function connected_in(text)
    local connected = {}
    for kind, at, name in string.gmatch(text, '\td([vr])(%d+) ([^\t\n]*)') do
      local visit = connected[name] or {since = at + 0, new_at = 0}
      if kind == 'v' then visit.new_at = math.max(visit.new_at, at + 0) end
      connected[name] = visit
    end
    return connected
  end

  local function note_visits(place, record, known, connected)
    local earlier = connected_in(record.before)
    for name, visit in pairs(connected) do
      local device, new_at = known[name] or {since = visit.since}, visit.new_at
      -- Another tab or beat of a device that is in already does not make it younger.
      local is_in = earlier[name] and not device.replaced_at
      if not is_in and new_at > math.max(device.since, device.replaced_at or 0) then
        if device.replaced_at then policies.withdraw_removal(place.room, record.viewer, name) end
        device = {since = new_at}
      end
      known[name] = device
    end
  end

  local function replace(place, record, name, device)
    local is_beating = false
    record.text = string.gsub(record.text, '\n@[^\n]*', function(block)
      if not connected_in(block)[name] then return block end
      is_beating = true
      return (string.gsub(block, '\td[^\t]*', ''))
    end)
    if not device.replaced_at then device.replaced_at, device.untold = now, is_beating end
    if connected_in(record.text)[name] then policies.remove(place.room, record.viewer, name) end
  end

  table.insert(places.on_record, function(place, record)
    if place.is_site or not entries.has(record.text, 'd') then return end
    local known, key, before = load(place, record.viewer)
    local connected, limit = connected_in(record.text), policies.of(place.room).devices or math.huge
    note_visits(place, record, known, connected)

    local present, departed = 0, 0
    for _, name in ipairs(newest_first(known)) do
      if not connected[name] then
        departed = departed + 1
        if departed > DEPARTED_KEPT then known[name] = nil end
      elseif present < limit and not known[name].replaced_at then
        present = present + 1
      else
        replace(place, record, name, known[name])
      end
    end
    local text = cjson.encode(known)
    if text ~= before then call('SET', key, text, 'PX', digits(DAY)) end
  end)

  -- A new visit that has to wait makes no entry, and must still be able to reconnect.
  function devices.forget(place, ask)
    local known, key = load(place, ask.viewer)
    if not known[ask.device] then return end
    known[ask.device] = nil
    policies.withdraw_removal(place.room, ask.viewer, ask.device)
    call('SET', key, cjson.encode(known), 'KEEPTTL')
  end

  -- `ask` is as in seats.lua. A client that never says `resume` on its beats is still told, once.
  function devices.is_replaced(place, ask)
    local known, key = load(place, ask.viewer)
    local device = known[ask.device]
    if not (device and device.replaced_at) then return false end
    if ask.by_beat and device.untold then
      device.untold = nil
      call('SET', key, cjson.encode(known), 'KEEPTTL')
      return true
    end
    return ask.resume
  end
end)
