-- What a node says about the members that it holds, and what it must know to restore them.
--
-- row  hold: their room-side hold
--      weight: of their sockets on that node, as on the viewer side; missing for heartbeats
--      info and info_at, state and state_at, since: where the node has them
--
-- A row adds nobody to a room, and does no harm if it comes twice.
--#include holds

local member_rows = modules.define(function(member_rows)
  local GRACE = TIMER.GRACE_ENDS

  local function keep_later(record, row, field)
    local written_at = field .. '_at'
    if row[field] and row[written_at] > (record[written_at] or 0) then
      record[field], record[written_at] = row[field], row[written_at]
    end
  end

  local function set_weight(lease, hold, holders, weight)
    local before = holders[lease]
    if weight == 0 then
      if before then holders[lease], holders[GRACE] = nil, math.max(before, holders[GRACE] or 0) end
    elseif not before then
      holders[lease] = weight
    elseif weight ~= before then
      holds.change_weight(lease, hold, before, weight)
    end
  end

  -- So that their records are fetched together.
  local function expect(rows)
    local names = {}
    for i, row in ipairs(rows) do names[i] = row.hold end
    members.expect_changes(names)
  end

  -- Runs after the batch's holds and beats.
  function member_rows.apply(lease, rows)
    expect(rows)
    for _, row in ipairs(rows) do
      local record = members.record(row.hold)
      if record then
        keep_later(record, row, 'info')
        keep_later(record, row, 'state')
        if row.since and row.since + 0 < record.since + 0 then record.since = row.since end
        if row.weight then set_weight(lease, row.hold, record.holders, row.weight) end
      end
    end
  end

  -- The place and state of the members in the call's rows, and of those who are in member_news
  -- since the node's last call. Each is {hold, since, state, state_at}, by those names.
  function member_rows.report(own_rows)
    local rows, stored = {unpack(own_rows)}, {}
    if request.version < meta.members_shared then
      local after = '(' .. digits(request.version)
      for _, name in ipairs(call('ZRANGE', base .. 'member_news', after, '+inf', 'BYSCORE')) do
        rows[#rows + 1] = {hold = ROOM_SIDE .. name}
      end
      expect(rows)
    end
    for _, row in ipairs(rows) do
      local record = members.record(row.hold)
      if record then
        stored[#stored + 1] =
          {hold = row.hold, since = record.since, state = record.state, state_at = record.state_at}
      end
    end
    return stored
  end
end)
