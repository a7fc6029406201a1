-- Reads the list of a room's members: the users in its set (rooms.lua). members.lua writes it.
--
-- listed:<room>   sorted set  user -> since
-- details:<room>  hash        user -> record, and SUMMARY -> summary, both as JSON
--
-- record   arrived: their stamp in the room's set
--          since: the same, or an earlier stamp that a node restored after Redis lost data
--          holders: holder -> weight, as on the viewer side
--          info, state: JSON as text, which is never parsed here; info_at, state_at: when written
-- summary  fingerprint: of the room's set, when the list was last written
--          scanning, after, again: the progress of a repair, if one is under way
--
-- config.member_rooms is false, or has a list of patterns for each glob (core/member_rooms.py).
--#include base
--#include modules

local member_list = modules.define(function(member_list)
  local ONLINE_WEIGHT = 1048576  -- as in viewers.lua
  local ANY_CHARACTER = '[^\128-\191][\128-\191]*'  -- of UTF-8; a newline stands for it
  local is_shown = {}
  member_list.SUMMARY = '\n'  -- No user has this id.

  local function matches(room, patterns)
    local from = 1
    for _, pattern in ipairs(patterns) do
      local _, last = find(room, (string.gsub(pattern, '\n', ANY_CHARACTER)), from)
      if not last then return false end
      from = last + 1
    end
    return true
  end

  function member_list.shows(room)
    if is_shown[room] == nil then
      is_shown[room] = false
      for _, patterns in ipairs(config.member_rooms) do
        is_shown[room] = is_shown[room] or matches(room, patterns)
      end
    end
    return is_shown[room]
  end

  -- Stamps only grow, so two different sets of one room differ in their size or in their newest.
  -- An empty room has no fingerprint.
  function member_list.fingerprint(room)
    local key = base .. 'room:' .. room
    local newest = call('ZRANGE', key, '-1', '-1', 'WITHSCORES')[2]
    return newest and call('ZCARD', key) .. ' ' .. digits(newest + 0)
  end

  -- Also returns the summary's text, and whether the room's set is still as the summary has it.
  function member_list.summary(room)
    local text = call('HGET', base .. 'details:' .. room, member_list.SUMMARY)
    local summary = text and cjson.decode(text) or {}
    return summary, text, summary.fingerprint == member_list.fingerprint(room)
  end

  function member_list.has_record(room, user)
    return member_list.shows(room) and call('HEXISTS', base .. 'details:' .. room, user) == 1
  end

  function member_list.status(record)
    if not next(record.holders) then return 'online' end  -- Their node tells no status.
    for _, weight in pairs(record.holders) do
      if weight >= ONLINE_WEIGHT then return 'online' end
    end
    return 'away'
  end

  -- Drop the holders that have let go. An only holder cannot have, or the member would be gone.
  function member_list.prune_holders(room, user, record)
    local first = next(record.holders)
    if not first or not next(record.holders, first) then return end
    local hold = 'r' .. room .. '\n' .. user
    for holder in pairs(record.holders) do
      local is_timer = #holder == 1  -- The others are leases.
      local holds_on = is_timer and call('ZSCORE', base .. 'deadlines', holder .. hold)
        or not is_timer and call('HEXISTS', base .. 'lease:' .. holder, hold) == 1
      if not holds_on then record.holders[holder] = nil end
    end
  end

  local function has_away_holder(record)
    for _, weight in pairs(record.holders) do
      if weight < ONLINE_WEIGHT then return true end
    end
    return false
  end

  -- {user, since, info, state, status} for each of the users who is a member.
  function member_list.find(room, users)
    local items = {}
    local texts = call_on_all('HMGET', base .. 'details:' .. room, users)
    local stamps = call_on_all('ZMSCORE', base .. 'room:' .. room, users)
    for i, user in ipairs(users) do
      local record = texts[i] and cjson.decode(texts[i])
      if record and tonumber(record.arrived) == tonumber(stamps[i]) then
        -- A node that keeps no lists may have removed the holder that made them online.
        if has_away_holder(record) then member_list.prune_holders(room, user, record) end
        local status = member_list.status(record)
        items[#items + 1] = {user, record.since, record.info or false, record.state or false, status}
      end
    end
    return items
  end

  -- Up to `limit` members, newest first, from the bound `from` on.
  -- Returns {the size of the list, items, whether there are more, whether it awaits a repair}.
  function member_list.read(room, from, limit, is_whole)
    local key = base .. 'listed:' .. room
    local users = call('ZRANGE', key, from, '-inf', 'BYSCORE', 'REV', 'LIMIT', '0', digits(limit + 1))
    local has_more = #users > limit
    users[limit + 1] = nil
    return {call('ZCARD', key), member_list.find(room, users), has_more, not is_whole}
  end
end)
