-- A viewer's record in a place: who holds them there. It is text, so that a change is a few calls
-- of Lua's string library. presence/entries.py writes and reads the same.
--
-- A record is a block for each holder. A block is a newline and the holder's name, and then a tab
-- before each entry. An entry is a letter and its value. No name or JSON holds either character.
--
-- holder  a number   a node's lease
--         @tab       that tab's heartbeats; on the site, a space and the room follow
--         !tab       that tab has said goodbye
--         ^user      what a user's heartbeats say of the guest in their browser; with no user, see `v`
--         ?          for a while, a guest says that a user is in their browser
--         l          for a while, when a hold ended that Redis heard of late
--         r          until a refill ends, a user whose browser somebody else has taken over
--
-- entry   o, a       online or away. In a room a lease adds since when; on the site, which room.
--         b          on the site, since when, if the viewer was there before this lease held them
--         e          a holder with no lease ends by itself: when on the group's clock, and then
--                    since and until when on Redis's
--         g          these heartbeats have said goodbye
--         c          covered: a user is in this guest's browser, and counts in their place
--         v          never stored: the guest was covered when their node last heard
--         w          the user who has just left from this guest's browser
--         q          in a room, not held but waiting in its line, and the stamp of that place
--         n          on the site, the room in whose line these heartbeats wait
--         Features add letters of their own.
--#include base

local entries = {}
do
  function entries.has(record, letter)
    return find(record, '\t' .. letter, 1, true) ~= nil
  end

  function entries.is_held(record)
    return (find(record, '\to', 1, true) or find(record, '\ta', 1, true)) ~= nil
  end

  function entries.is_waiting(record)
    return find(record, '\tq', 1, true) ~= nil
  end

  -- Whether a record on the site has a hold that is in no room.
  function entries.is_roomless(record)
    return find(record, '\t[oa]%f[\t\n%z]') ~= nil
  end

  -- The best among the entries, or false if the viewer does not count.
  function entries.status(record)
    local status = find(record, '\to', 1, true) and 'online'
      or find(record, '\ta', 1, true) and 'away'
    return status and not find(record, '\tc', 1, true) and status or false
  end

  -- The record without the holder's block, and that block if it had one.
  function entries.take(record, holder)
    local first = find(record, '\n' .. holder .. '\t', 1, true)
    if not first then return record, nil end
    local after = find(record, '\n', first + 1, true) or #record + 1
    return sub(record, 1, first - 1) .. sub(record, after), sub(record, first, after - 1)
  end

  -- The record without the blocks for which `is_unwanted(block)` is true.
  function entries.without(record, is_unwanted)
    return (string.gsub(record, '\n[^\n]*', function(block) return is_unwanted(block) and '' end))
  end

  -- The values of a block's `e` entry, if it has one.
  function entries.timing(block)
    local ends, since, till = match(block, '\te(%d+) (%d+) (%d+)')
    if ends then return ends + 0, since + 0, till + 0 end
  end

  -- For a block that ends at `till` on Redis's clock, as a goodbye or a beat says.
  function entries.timed(ends, since, till)
    return format('\te%d %d %d', ends, since, till)
  end

  -- When the earliest of the present holders began to hold the viewer. Zero if it does not say.
  function entries.since(record, is_site)
    local earliest, dated = math.huge, is_site and '\tb(%d+)' or '\t[oa](%d+)'
    for block in string.gmatch(record, '\n[^\n]*') do
      local since = entries.is_held(block)
        and (match(block, dated) or match(block, '\te%d+ (%d+)') or 0)
      if since then earliest = math.min(earliest, since + 0) end
    end
    return earliest
  end

  -- The usual viewer of a room, online through one node, has no stored record. Their score in the
  -- room's set says it all: the milliseconds of their arrival, and three digits for the lease.
  function entries.implied(stamp)
    return format('\n%d\to%d', stamp % 1000, (stamp - stamp % 1000) / 1000)
  end
end
