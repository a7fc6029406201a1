-- Takes an expired lease's blocks out of the records, a page at a time. Any node's call does that.
--
-- Those viewers may only be slow to get back in. So counts stay stale for a while, and for as long
-- as more of them return.
--
-- lease  place, key, cursor: how far its sweep has come; lost: how many it has made leave
-- meta   missing: how many of those have not returned; returning_until: on the group's clock
--        lost_from, lost_until: a newcomer who left between these times is one of them
--#include leases
--#include editing

local sweep = {}
on_demand(function()
  local SCAN_PAGE, SCANNED_PER_VIEWER = '500', 10

  -- After a silence the group's clock is behind Redis's, and the node has been gone for longer.
  local function is_after_silence(lease)
    return now - lease.called_at > config.lease + 2 * config.renewal
  end

  local function end_of(lease)
    if not is_after_silence(lease) then return now end
    return lease.called_at + (lease.closed and 0 or config.renewal)
  end

  -- Stored records come first. One that is dropped meanwhile is then implied by the set.
  local function scan(place, lease)
    local is_set = lease.key == 'set'
    local command = is_set and 'ZSCAN' or 'HSCAN'
    local page = call(command, place[lease.key], lease.cursor, 'COUNT', SCAN_PAGE)
    local found, flat, block = {}, page[2], '\n' .. lease.number .. '\t'
    for i = 1, #flat, 2 do
      local value = flat[i + 1]
      if is_set and value % 1000 == lease.number + 0
        or not is_set and find(value, block, 1, true) then
        found[#found + 1] = flat[i]
      end
    end
    lease.cursor = page[1]
    return found, #flat / 2
  end

  -- So many were made to leave at `till`. Counts are stale for `wait`, or until they are all back.
  function sweep.expect_returns(missing, till, wait)
    if missing == 0 then return end
    if meta.returning_until <= meta.clock then meta.missing, meta.lost_from = 0, till end
    meta.missing = meta.missing + missing
    meta.lost_from = math.min(meta.lost_from, till)
    meta.lost_until = math.max(meta.lost_until, till)
    meta.returning_until = math.max(meta.returning_until, meta.clock + wait)
  end

  local function note_lost(lease, lost, till)
    local closed = lease.closed or {sent_away = 0, leaving = 0}
    local missing_before = math.max(0, lease.lost - closed.leaving)
    lease.lost = lease.lost + lost
    local missing = math.max(0, lease.lost - closed.leaving)
    -- If most of those whom a node told to reconnect have not, something keeps them out.
    local are_kept_out = closed.sent_away > 0 and missing > closed.sent_away / 2
    local wait = 2 * (are_kept_out and config.lease or config.renewal)
    sweep.expect_returns(missing - missing_before, till, wait)
  end

  table.insert(places.on_save, function(place, pending)
    if meta.returning_until <= meta.clock or #pending.arrived == 0 then return end
    for i, score in ipairs(call('ZMSCORE', place.departed, unpack(pending.arrived))) do
      local left_at = math.floor(to_number(score) / place.unit)
      if left_at >= meta.lost_from and left_at <= meta.lost_until then
        meta.missing = meta.missing - 1
        -- A late arrival is a node's refill, which leaves nobody on the way.
        if not pending.dates[pending.arrived[i]] then
          meta.returning_until = math.max(meta.returning_until, meta.clock + config.lease)
        end
      end
    end
    if meta.missing <= 0 then meta.returning_until, changes.is_for_all = 0, true end
  end)

  -- Returns how many blocks it took out.
  local function release(place, lease, viewers)
    local records, till, released, lost = places.load(place, viewers), end_of(lease), 0, 0
    for _, viewer in ipairs(viewers) do
      local record, block = records[viewer], nil
      record.text, block = entries.take(record.text, lease.number)
      if block and entries.is_held(block) then
        -- Whoever was back within the lease never left.
        places.end_stay(record, nil, till, true).slack = config.lease
        released = released + 1
        if record.stamp and not entries.is_held(record.text) then lost = lost + 1 end
      end
    end
    places.save(place)
    if not lease.retired then note_lost(lease, lost, till) end
    return released
  end

  -- One page of one place. Returns how many blocks it took out, and its cost.
  local function step(lease)
    local index = home .. 'lease:' .. lease.number
    if not lease.place then
      lease.place, lease.key, lease.cursor = call('HRANDFIELD', index), 'holds', '0'
    end
    local place = places.open(lease.place)
    local viewers, scanned = scan(place, lease)
    local released = release(place, lease, viewers)
    if lease.cursor == '0' and lease.key == 'holds' and not place.is_site then
      lease.key = 'set'
    elseif lease.cursor == '0' then
      call('HDEL', index, lease.place)
      lease.place = nil
    end
    return released, 1 + #viewers + scanned / SCANNED_PER_VIEWER
  end

  -- Work for about `budget` viewers. Returns how many blocks it took out, what is left of the
  -- budget, and the next expiry.
  function sweep.run(budget)
    local swept = 0
    while true do
      local expiry, number = first_score(home .. 'leases')
      if not expiry or expiry > meta.clock or budget <= 0 then
        return swept, budget, expiry or math.huge
      end
      local lease = leases.load(number)
      lease.called_at = lease.called_at or now  -- Redis may have evicted it.
      lease.sequence, lease.lost, budget = nil, lease.lost or 0, budget - 1
      while budget > 0 and call('EXISTS', home .. 'lease:' .. number) == 1 do
        local released, cost = step(lease)
        swept, budget = swept + released, budget - cost
      end
      if call('EXISTS', home .. 'lease:' .. number) == 1 then
        leases.save(lease)
      else
        leases.forget(lease)
        changes.is_for_all = true
      end
    end
  end
end)
