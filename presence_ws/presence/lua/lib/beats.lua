-- Viewers with no socket. Their beats may reach any node, so each tab is a holder of its own, which
-- ends by itself.
--#include figures
--#include editing

local beats = {}
on_demand(function()
  -- Milliseconds after a tab's goodbye in which its beats are taken to have been sent before it.
  local GOODBYE_WINS = 10000
  -- Of one record. On the site a tab has a block for each of its rooms.
  local MOST_IN_ROOM, MOST_ON_SITE = 64, 1000

  local function is_timed(block)
    return entries.has(block, 'e')
  end

  -- Goodbyes are given up first, and then the beats that end soonest.
  local function keep_within(record, most)
    if select(2, string.gsub(record.text, '\te', '')) <= most then return end
    local least, least_worth = nil, math.huge
    for block in string.gmatch(record.text, '\n[^\n]*') do
      local worth = is_timed(block) and entries.timing(block) * (entries.is_held(block) and 2 or 1)
      if worth and worth < least_worth then least, least_worth = block, worth end
    end
    record.text = entries.without(record.text, function(block) return block == least end)
  end

  local function say_goodbye(record, tab, till)
    local text, block = entries.take(record.text, '@' .. tab)
    if block then
      local ends, since, earlier_till = entries.timing(block)
      ends = math.min(ends, meta.clock + till - now)
      local timing = entries.timed(ends, since, math.min(till, earlier_till))
      -- Only its status stays for the grace period, and what a member shows.
      block = string.gsub(block, '\t[deg][^\t]*', '')
      text = text .. block .. '\tg' .. timing
    end
    if not find(tab, '^ ') and tab ~= '' then
      local timing = entries.timed(meta.clock + GOODBYE_WINS, now, now)
      text = entries.take(text, '!' .. tab) .. '\n!' .. tab .. timing
    end
    record.text = text
  end

  local function beat(record, row)
    local text, block = entries.take(record.text, '@' .. row.tab)
    local ends, since, till = meta.clock + row.till - now, row.since, row.till
    if block then
      local earlier_ends, earlier_since, earlier_till = entries.timing(block)
      if earlier_till < since - 1000 then
        places.end_block(record, block)
      else
        ends = math.max(ends, earlier_ends)
        since, till = math.min(since, earlier_since), math.max(till, earlier_till)
      end
    else
      record.held_since = since
    end
    record.text = text .. '\n@' .. row.tab .. row.share .. entries.timed(ends, since, till)
    record.wanted_stamp = record.wanted_stamp or row.stamp + 0
  end

  local function apply(place, record, row)
    if row.share and not find(record.text, '\n!' .. row.tab .. '\t', 1, true) then
      if row.address and not entries.is_held(record.text) then record.view_address = row.address end
      beat(record, row)
    end
    if row.goodbye then say_goodbye(record, row.tab, row.till) end
    keep_within(record, place.is_site and MOST_ON_SITE or MOST_IN_ROOM)
  end

  -- row  viewer, shard, tab; share, since, stamp: unless it is only a goodbye
  --      till: when it ends; goodbye; address: if the beat may count as a page view
  --      browser, is_first, is_browser_only (the viewer is of another group): for browsers.lua
  function beats.apply(place, rows)
    local viewers = {}
    for _, row in ipairs(rows) do
      if not row.is_browser_only then
        viewers[#viewers + 1], known_shards[row.viewer] = row.viewer, row.shard
      end
    end
    local records = places.load(place, viewers)
    for _, row in ipairs(rows) do
      if not row.is_browser_only then apply(place, records[row.viewer], row) end
    end
  end

  -- The page view is counted only once the record is settled, since a full room may refuse them.
  table.insert(places.on_settled, function(place, record)
    if record.view_address and (record.status or record.stays) then
      figures.viewed(place.room, 1, record.view_address ~= '' and {record.view_address} or NONE)
    end
  end)

  -- End a viewer's heartbeats at once. On the site `room` picks those of one room, and
  -- `only_goodbyes` spares any that go on.
  function beats.dismiss(record, room, only_goodbyes)
    record.text = entries.without(record.text, function(block)
      local own_room = match(block, '^\n@[^ \t]* ?([^\t]*)')
      return own_room and (not room or own_room == room)
        and (not only_goodbyes or entries.has(block, 'g'))
    end)
  end
end)
