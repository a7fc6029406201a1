-- One browser is one viewer, even while it signs in, signs out or changes account.
--
-- A browser is known by its guest id, which it sends beside any token. So that guest's record also
-- says who else is in the browser: the entries `c` and `w` of entries.lua.
--
-- Where this edits a node's block, it logs a notice, and the node then sends its share again.
--#include beats
--#include rooms
--#include site

local browsers = {}
local successors = {}  -- {place, guest, the viewer who is in that browser now}
do
  -- Call this once the batch is saved.
  function browsers.finish()
    for _, row in ipairs(successors) do
      browsers.succeed(unpack(row))
      places.save(row[1])
    end
  end

  -- These guests may have left a while ago, and are no part of `recent` or `total` any more.
  function browsers.forget(place, guests, users)
    if place.is_site then return call('ZREM', place.departed, unpack(guests)) end
    figures.replaced(place.room, guests)
    for i, left_at in ipairs(call('ZMSCORE', place.departed, unpack(guests))) do
      if left_at then
        call('ZREM', place.departed, guests[i])
        events.for_archiver('signed_in', users[i], place.room, guests[i])
        changes.note(ROOM_CHANGED, place.room)
      end
    end
  end

  -- Users with sockets have come from the browsers of these guests.
  function browsers.sign_in(place, lease, guests, users)
    local texts, stamps = places.look_up(place, guests)
    local loaded = places.peek(place.pending, 'records')
    for i = 1, #guests do
      local guest = guests[i]
      if texts[i] or stamps[i] or loaded[guest] or group.is_recovering() then
        define_the_rest()
        browsers.cover(place, places.record(place, guest), users[i], lease)
      end
    end
    browsers.forget(place, guests, users)
  end
end

on_demand(function()
  -- Notices. The names are room \n guest \n user, room \n user, twice room \n guest, and a guest.
  local SIGNED_IN, SIGNED_OUT, COVERED, UNCOVERED, SOUGHT = 'c', 'w', 'v', 'g', '?'
  -- Of those whose beats a guest's record shows. One is enough to cover the guest.
  local MOST_USERS = 64

  -- History must not count this guest beside the user whom they also are.
  local function note_alias(place, guest)
    events.for_archiver('alias', guest, not place.is_site and place.room or nil)
  end

  -- A user's node covers only a guest who was there first, since most browsers never have both. So
  -- a later guest asks on the site, and is taken at their word until that node or a beat answers.
  function browsers.seek_user(place, guest)
    local record = places.record(place, guest)
    if entries.has(record.text, 'c') then return end
    changes.note(SOUGHT, guest)
    if record.stamp then return end
    record.text = record.text .. '\n?\tc' .. entries.timed(meta.clock + 2 * config.lease, now, now)
  end

  local function is_guest_and_user(text)
    return entries.is_held(text) and entries.has(entries.take(text, '?'), 'c')
  end

  table.insert(places.on_record, function(place, record)
    if not (place.is_site and is_guest_and_user(record.text)) then return end
    record.text = entries.take(record.text, '?')
    if not is_guest_and_user(record.before) then note_alias(place, record.viewer) end
  end)

  -- The user who has just left from the guest's browser, unless they are still there on another.
  -- `is_there` tells that from a record. Also returns what theirs is without that browser.
  function browsers.leaver(place, guest, is_there)
    local text = places.record(place, guest).text
    local holder, user = match(text, '\n([^\t]*)%f[\t][^\n]-\tw([^\t\n]*)')
    if not user then return nil end
    local rest = {text = places.record(place, user).text}
    if tonumber(holder) then
      rest.text = entries.take(rest.text, holder)
    else
      beats.dismiss(rest, nil, true)
    end
    if is_there(places.record(place, user).text) and not is_there(rest.text) then
      return user, rest.text
    end
  end

  -- The viewer takes the place of the browser's last user at once, where the grace period would
  -- count both. Returns whether there was such a user.
  function browsers.succeed(place, guest, viewer)
    local user, rest = browsers.leaver(place, guest, entries.is_held)
    if not user or user == viewer then return false end
    local record = places.record(place, user)
    record.text, record.is_replaced = rest, true
    -- They stay in the set until the refill ends. If they remain then, a scan counts them again.
    if group.is_recovering() then figures.replaced(place.room, {user}) end
    changes.note(SIGNED_OUT, place.room .. '\n' .. user)
    if viewer == guest then note_alias(place, guest) end
    return true
  end

  -- A guest's nodes must know when they do not count, or a refill would put that time in history.
  local function tell_of_cover(place, record)
    local was_covered, name = entries.has(record.before, 'c'), place.room .. '\n' .. record.viewer
    if record.status and (was_covered or record.was_covered) then
      changes.withdraw(COVERED, name)
      changes.note(UNCOVERED, name)
    elseif not place.is_site and entries.has(record.text, 'c') and not record.was_covered
      and (record.wanted_stamp or not was_covered) then
      changes.withdraw(UNCOVERED, name)
      changes.note(COVERED, name)
    end
  end

  table.insert(places.on_settled, function(place, record)
    if record.status and not record.stamp and entries.has(record.text, 'w') then
      table.insert(successors, {place, record.viewer, record.viewer})
    end
    tell_of_cover(place, record)
  end)

  -- The user has come to the guest's browser. Returns whether the guest was held.
  local function give_way(place, record, user)
    if record.stamp and not place.is_site then
      events.for_archiver('signed_in', user, place.room, record.viewer)
    end
    local is_held = entries.is_held(record.text)
    record.is_replaced = true
    beats.dismiss(record)
    return is_held
  end

  -- With no user, it is by beats, and no node's block was edited.
  local function announce(place, guest, user)
    changes.withdraw(UNCOVERED, place.room .. '\n' .. guest)
    changes.note(SIGNED_IN, place.room .. '\n' .. guest .. '\n' .. user)
  end

  local function note_successor(place, record, user)
    if entries.has(record.text, 'w') then table.insert(successors, {place, record.viewer, user}) end
  end

  -- The user has a socket from this guest's browser, so the guest stops counting.
  function browsers.cover(place, record, user, lease)
    note_successor(place, record, user)
    -- In a refill the guest may be still to come.
    if not (give_way(place, record, user) or group.is_recovering()) then return end
    local text, block = entries.take(record.text, lease)
    record.text = text .. (block or '\n' .. lease) .. '\tc'
    announce(place, record.viewer, user)
  end

  -- All the rows that name one guest. As in beats.apply, the record is taken apart only once.
  local function note_users(place, record, rows, covers)
    local blocks, users = {}, {}
    local function set(user, block)
      if not blocks[user] then users[#users + 1] = user end
      blocks[user] = block
      return ''
    end
    local others = string.gsub(record.text, '(\n^([^\t]*)[^\n]*)', function(block, user)
      return set(user, block)
    end)

    for _, row in ipairs(rows) do
      local user, timing = row.viewer, entries.timed(meta.clock + row.till - now, now, row.till)
      if row.goodbye then
        set(user, place.is_site and '' or '\n^' .. user .. '\tw' .. user .. timing)
      elseif covers then
        set(user, '\n^' .. user .. '\tc' .. timing)
      end
    end
    for i, user in ipairs(users) do users[i] = blocks[user] end
    record.text = others .. beats.keep_within(table.concat(users), MOST_USERS)
  end

  -- The same for beats (see beats.apply) that name a `browser`.
  function browsers.note_beats(place, rows)
    local guests, rows_of = {}, {}
    for _, row in ipairs(rows) do
      if row.browser then
        if not rows_of[row.browser] then guests[#guests + 1] = row.browser end
        table.insert(list_in(rows_of, row.browser), row)
      end
    end
    local records = places.load(place, guests)
    for _, guest in ipairs(guests) do
      local record, first, last, newcomer = records[guest], nil, nil, nil
      for _, row in ipairs(rows_of[guest]) do
        if row.share then first, last = first or row.viewer, row.viewer end
        newcomer = newcomer or row.is_first and row.viewer
      end
      local is_held = first and give_way(place, record, first)
      if is_held then announce(place, guest, '') end
      if newcomer then browsers.forget(place, {guest}, {newcomer}) end
      note_users(place, record, rows_of[guest], is_held or group.is_recovering())
      if last then note_successor(place, record, last) end
    end
  end

  -- The site's side of a replacement that a room has made.
  function browsers.finish_on_site(place, room, user)
    local record = places.record(place, user)
    beats.dismiss(record, {[room] = true}, true)
    record.is_replaced = true
    call('ZREM', place.departed, user)
  end
end)
