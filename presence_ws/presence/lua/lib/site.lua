-- What follows from a change of a viewer's status on the site.
--
-- users  sorted set  of each shard: user -> stamp of last leaving, for the retention period
--#include editing

local site = {
  on_status = nil,  -- function(viewer), if somebody wants to know
}
local TRIM_SEEN, TRIM_USERS = 's', 'S'  -- timers; the subject of the second is a shard
local TRIM_GAP = 60000

do
  function site.announce(status, viewer, date)
    events.for_webhooks('viewer.' .. status, viewer, nil, date)
    if site.on_status then site.on_status(viewer) end
  end

  function site.set_timers(shards)
    timers.set_all(TRIM_SEEN, {''}, TRIM_GAP)
    timers.set_all(TRIM_USERS, shards, DAY / 24)
  end

  -- `left_at` has pairs of a stamp and a viewer.
  local function note_users_leaving(left_at)
    local by_shard, shards = {}, {}
    for i = 2, #left_at, 2 do
      local viewer = left_at[i]
      if not is_guest(viewer) then
        append_pair(list_in(by_shard, shard_of(viewer)), left_at[i - 1], viewer)
      end
    end
    for shard, rows in pairs(by_shard) do
      call_on_all('ZADD', base_of(shard) .. 'users', rows, 'GT')
      shards[#shards + 1] = shard
    end
    site.set_timers(shards)
  end

  table.insert(places.on_save, function(place, pending)
    if not place.is_site then return end
    if site.on_status or events.has_webhook() then
      local statuses, dates = pending.statuses, pending.dates
      for _, viewer in ipairs(pending.arrived) do
        site.announce(statuses[viewer] or 'online', viewer, dates[viewer])
      end
      for _, viewer in ipairs(pending.gone) do site.announce('offline', viewer, dates[viewer]) end
    end
    if #pending.left_at > 0 then note_users_leaving(pending.left_at) end
    if rawget(pending, 'replaced') then note_users_leaving(pending.replaced) end
  end)
end

on_demand(function()
  local SEEN_KEPT, TRIM = 3600000, 1000
  local announce = site.announce

  table.insert(places.on_settled, function(place, record)
    if not place.is_site then return end
    local viewer, status = record.viewer, record.status
    -- Somebody who is in no room's figures still belongs in the site's.
    local was_roomless = record.stamp and entries.is_roomless(record.before)
    if status and entries.is_roomless(record.text) and not was_roomless then
      events.for_archiver('online', viewer)
    end
    if status and record.stamp then
      if status ~= entries.status(record.before) then announce(status, viewer) end
    elseif status then
      place.pending.statuses[viewer] = status
    elseif record.stamp then
      if record.is_replaced then append_pair(place.pending.replaced, digits(now * 1000), viewer) end
    elseif not (record.is_replaced or entries.has(record.text, 'c')) then
      -- Somebody came and went before Redis heard of them.
      for _, stay in ipairs(record.stays or NONE) do
        if not stay.was_held then
          announce('online', viewer, stay.since)
          announce('offline', viewer, stay.till)
          append_pair(place.pending.left_at, digits(stay.till * 1000), viewer)
          if stay.is_roomless then events.for_archiver('online', viewer) end
        end
      end
    end
  end)

  local function trim(timer, key, kept, gap)
    local old = math.min(TRIM, call('ZCOUNT', key, '-inf', digits((now - kept) * 1000)))
    if old > 0 then call('ZREMRANGEBYRANK', key, '0', digits(old - 1)) end
    if call('EXISTS', key) == 1 then timers.set(timer, old == TRIM and 0 or gap) end
    return 1 + old / 10
  end

  timers.handlers[TRIM_SEEN] = function()
    return trim(TRIM_SEEN, home .. 'seen', SEEN_KEPT, TRIM_GAP)
  end

  timers.handlers[TRIM_USERS] = function(shard)
    local kept = config.knows_retention and config.retention or now
    return trim(TRIM_USERS .. shard, base_of(shard + 0) .. 'users', kept, DAY / 24)
  end
end)
