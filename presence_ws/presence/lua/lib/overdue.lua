-- Heartbeats end by the group's clock, which stands still in a silence. Afterwards they would last
-- longer than their timeout, so this brings their ends forward, a page of timers in each call.
--
-- One that is overdue may yet go on: a node has the next beat, or the page could reach no node. So
-- it stays until that would be known, and counts are stale meanwhile.
--
-- meta  overdue_cursor: '' unless that is under way; overdue_until: on the group's clock
--#include sweep

local overdue = {}
on_demand(function()
  local PAGE = '200'
  -- Milliseconds by which a beat may outlast its timeout unmarked.
  local SLACK = 1000

  local function bring_forward(block)
    local ends, since, till = entries.timing(block)
    local true_end = meta.clock + till - now
    ends = math.min(ends, math.max(true_end, meta.overdue_until))
    if ends > math.max(true_end + SLACK, meta.clock) then
      sweep.expect_returns(1, now, ends - meta.clock)
    end
    return (string.gsub(block, '\te[^\t]*', entries.timed(ends, since, till)))
  end

  function overdue.step()
    if meta.overdue_until == 0 then
      -- A node whose calls failed was running, and took beats all along.
      local wait = config.renewal + (request.was_down and config.renewal or config.beat_interval)
      meta.overdue_until = meta.clock + wait
    end
    local page = call('ZSCAN', home .. 'deadlines', meta.overdue_cursor,
      'MATCH', places.TIMER .. '*', 'COUNT', PAGE)
    meta.overdue_cursor = page[1] == '0' and '' or page[1]

    local by_room = {}
    for i = 1, #page[2], 2 do
      local room, viewer = split(page[2][i], 2)
      table.insert(list_in(by_room, room), viewer)
    end
    for room, viewers in pairs(by_room) do
      local place = places.open(room)
      for _, record in pairs(places.load(place, viewers)) do
        record.text = string.gsub(record.text, '\n[@^][^\n]*', bring_forward)
      end
      places.save(place)
    end
  end
end)
