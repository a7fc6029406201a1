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
  -- Each call reads a record whole. This still takes 100 rooms with the longest names.
  local MOST_BYTES = 65536
  local LEAST_BYTES = 10  -- of a block

  -- Goodbyes are given up first, and then the beats that end soonest.
  function beats.keep_within(text, most)
    if #text <= most * LEAST_BYTES then return text end
    if #text <= MOST_BYTES and select(2, string.gsub(text, '\n', '\n')) <= most then return text end
    local blocks, worth = {}, {}
    for block in string.gmatch(text, '\n[^\n]*') do
      blocks[#blocks + 1] = block
      worth[block] = entries.timing(block) * (entries.is_held(block) and 2 or 1)
    end
    table.sort(blocks, function(a, b) return worth[a] > worth[b] end)
    local kept, bytes = 0, 0
    while kept < math.min(most, #blocks) and bytes + #blocks[kept + 1] <= MOST_BYTES do
      kept, bytes = kept + 1, bytes + #blocks[kept + 1]
    end
    return table.concat(blocks, '', 1, kept)
  end

  -- `at` is when it was said.
  function beats.say_goodbye(record, tab, till, at)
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
      local timing = entries.timed(meta.clock + GOODBYE_WINS, at, at)
      text = entries.take(text, '!' .. tab) .. '\n!' .. tab .. timing
    end
    record.text = text
  end

  function beats.beat(record, row)
    local text, block = entries.take(record.text, '@' .. row.tab)
    local ends, since, till = meta.clock + row.till - now, row.since, row.till
    local is_waiting = entries.is_waiting(row.share)
    if block and entries.is_waiting(block) ~= is_waiting then
      -- A refill may bring a beat from before the viewer got in.
      if is_waiting then return end
      block = nil  -- The time in line is no part of the visit.
    end
    if block then
      local earlier_ends, earlier_since, earlier_till = entries.timing(block)
      if earlier_till < since - 1000 then
        places.end_block(record, block)
      else
        ends = math.max(ends, earlier_ends)
        since, till = math.min(since, earlier_since), math.max(till, earlier_till)
      end
    elseif not is_waiting then
      record.held_since = since
    end
    record.text = text .. '\n@' .. row.tab .. row.share .. entries.timed(ends, since, till)
    if not is_waiting then record.wanted_stamp = record.wanted_stamp or row.stamp + 0 end
  end

  -- Returns whether the viewer has been held, by this row or before it.
  local function apply_row(record, row, is_held)
    if row.share and not find(record.text, '\n!', 1, true) then
      if row.address and not is_held then record.view_address = row.address end
      beats.beat(record, row)
      is_held = is_held or entries.is_held(row.share)
    end
    if row.goodbye then beats.say_goodbye(record, row.tab, row.till, now) end
    return is_held
  end

  -- All of one viewer's rows. The record is taken apart once, and a row edits only its own tab's
  -- blocks, so that the work follows the rows plus the record, and not their product.
  local function apply(place, record, rows, edit)
    local is_held, by_tab, tabs, others = entries.is_held(record.text), {}, {}, ''
    for block, kind, tab in string.gmatch(record.text, '(\n(.)([^\t\n]*)[^\n]*)') do
      if kind ~= '@' and kind ~= '!' then
        others = others .. block
      elseif by_tab[tab] then
        by_tab[tab] = by_tab[tab] .. block
      else
        by_tab[tab], tabs[#tabs + 1] = block, tab
      end
    end

    for i = 1, #rows do
      local tab = rows[i].tab
      if not by_tab[tab] then tabs[#tabs + 1] = tab end
      record.text = by_tab[tab] or ''
      is_held = edit(record, rows[i], is_held)
      by_tab[tab] = record.text
    end

    for i = 1, #tabs do tabs[i] = by_tab[tabs[i]] end
    local most = place.is_site and MOST_ON_SITE or MOST_IN_ROOM
    record.text = others .. beats.keep_within(table.concat(tabs), most)
  end

  -- row  viewer, shard, tab; share, since, stamp: unless it is only a goodbye
  --      till: when it ends; goodbye; address: if the beat may count as a page view
  --      browser, is_first, is_browser_only (the viewer is of another group): for browsers.lua
  -- A feature with rows of its own gives an `edit` in place of apply_row. Returns the records.
  function beats.apply(place, rows, edit)
    local viewers, rows_of = {}, {}
    for _, row in ipairs(rows) do
      local viewer = row.viewer
      if not row.is_browser_only then
        if not rows_of[viewer] then viewers[#viewers + 1] = viewer end
        known_shards[viewer] = row.shard
        table.insert(list_in(rows_of, viewer), row)
      end
    end
    local records = places.load(place, viewers)
    for _, viewer in ipairs(viewers) do
      apply(place, records[viewer], rows_of[viewer], edit or apply_row)
    end
    return records
  end

  -- The page view is counted only once the record is settled, since a full room may refuse them.
  table.insert(places.on_settled, function(place, record)
    if record.view_address and (record.status or record.stays) then
      figures.viewed(place.room, 1, record.view_address ~= '' and {record.view_address} or NONE)
    end
  end)

  -- End a viewer's heartbeats at once. On the site a set of `rooms` picks some, and
  -- `only_goodbyes` spares any that go on.
  function beats.dismiss(record, rooms, only_goodbyes)
    if not find(record.text, '\n@', 1, true) then return end
    record.text = entries.without(record.text, function(block)
      local own_room = match(block, '^\n@[^ \t]* ?([^\t]*)')
      return own_room and (not rooms or rooms[own_room])
        and (not only_goodbyes or entries.has(block, 'g'))
    end)
  end

  -- `rows` are {room, viewer}. A viewer's record is read once, however many rooms they leave.
  function beats.dismiss_all(place, rows)
    local rooms_of = {}
    for _, row in ipairs(rows) do list_in(rooms_of, row[2])[row[1]] = true end
    for _, row in ipairs(rows) do
      local rooms = rooms_of[row[2]]
      if rooms then beats.dismiss(places.record(place, row[2]), place.is_site and rooms or nil) end
      rooms_of[row[2]] = nil
    end
  end
end)
