-- A member is a user whose record in a room has an `i` entry, which their node adds if the room
-- lists its members. This keeps the list of them (list.lua).
--
-- entry   i  when it was written, a space, and the token's `info` as JSON if it had one
--         s  likewise, the `state` of a page
-- holder  m  keeps the newest `info` when the holder that brought it has gone
--#include features/members/list
--#include rebuild

on_demand(function()
  -- The name of the first is a room, and of the second room \n user.
  local WINDOW_CHANGED, MEMBER_SHARED = 'M', 'i'

  local function newest_info(text)
    local newest, newest_at = nil, 0
    for entry, at in string.gmatch(text, '(\ti(%d+) [^\t\n]*)') do
      if at + 0 > newest_at then newest, newest_at = entry, at + 0 end
    end
    return newest, newest_at
  end

  local function is_of_member(place, record)
    return not place.is_site and (entries.has(record.text, 'i') or entries.has(record.before, 'i'))
  end

  table.insert(places.on_record, function(place, record)
    if not is_of_member(place, record) then return end
    local text = entries.take(record.text, 'm')
    local earlier, earlier_at = newest_info(record.before)
    local is_kept = entries.has(text, 'i') and earlier_at > select(2, newest_info(text))
    record.text = is_kept and text .. '\nm' .. earlier or text
  end)

  -- Every node that holds the user must know their place and `info`, to restore them after a loss.
  local function is_news_to_a_holder(record)
    local has_others = find(record.text, '\n', 2, true)
    if record.absence then return true end
    if record.held_since then return has_others or record.stamp end
    return has_others and newest_info(record.text) ~= newest_info(record.before)
  end

  table.insert(places.on_settled, function(place, record)
    if not is_of_member(place, record) then return end
    local pending, user = place.pending, record.viewer
    local stamp = record.stamp or record.wanted_stamp or now * 1000
    if not (record.status and entries.has(record.text, 'i')) then
      table.insert(pending.unlisted, user)
    elseif record.stamp and group.is_recovering() and (record.wanted_stamp or stamp) < stamp then
      -- The node that refills later knew them for longer.
      append_pair(pending.scores, digits(record.wanted_stamp), user)
      append_pair(pending.listed, digits(record.wanted_stamp), user)
    elseif record.absence or not (record.stamp and entries.has(record.before, 'i')) then
      append_pair(pending.listed, digits(stamp), user)
    end
    if record.status and is_news_to_a_holder(record) then
      changes.note(MEMBER_SHARED, place.room .. '\n' .. user)
    end
    if record.text ~= record.before then changes.note(WINDOW_CHANGED, place.room) end
  end)

  table.insert(places.on_save, function(place, pending)
    local key = place.base .. 'listed:' .. place.room
    call_on_all('ZADD', key, places.peek(pending, 'listed'))
    call_on_all('ZREM', key, places.peek(pending, 'unlisted'))
  end)

  changes.readers[WINDOW_CHANGED] = function(room, size)
    return read_members(places.open(room).base, room, {limit = size, newest = true})
  end

  -- {stamp, record}, or false if they have gone.
  changes.readers[MEMBER_SHARED] = function(name)
    local room, user = split(name)
    local place = places.open(room)
    local stamp = call('ZSCORE', place.set, user)
    return stamp and {stamp, call('HGET', place.holds, user) or ''}
  end

  rebuild.handlers.listed = rebuild.handlers.holds
end)
