-- Reading a shard's event stream. Webhooks and the archiver both read through this.
--
-- events            stream  one entry per call; its id is the number of its last event
-- cursors           hash    consumer -> last event acknowledged; '' -> last event trimmed
-- missed            hash    consumer -> events that it lost and has yet to report
-- claim:<consumer>  string  a token; while it exists, only its owner reads for that consumer
-- straggler:<consumer>  string  exists while some node holds a page from before a loss
--
-- These fields hold event numbers and must go with the numbering, so are in the shard's `meta`:
-- reset_due:<consumer>   the last presence.reset event that it has met
-- reset_told:<consumer>  the last event that there was when it last reported a loss
-- sent:<consumer>        the last event that it delivered
-- reset_sent:<consumer>  what that was when it last reported a loss
-- failure:<consumer>     the last event of a page that it could not deliver, a newline, and why
--#include base

local stream = {}
do
  local ENTRIES_PER_READ, ENTRY_OVERHEAD = 16, 50

  local function read_after(cursor, head)
    local entries, reached, first, bytes = {}, cursor, nil, 0
    while reached < head do
      local some = call('XRANGE', base .. 'events', digits(reached + 1), '+',
        'COUNT', digits(ENTRIES_PER_READ))
      -- Events that were trimmed from the end of the stream will never come.
      if #some == 0 then return entries, head end
      for _, entry in ipairs(some) do
        entries[#entries + 1], bytes = entry, bytes + #entry[2][6] + ENTRY_OVERHEAD
        reached = tonumber(string.match(entry[1], '%d+'))
        first = first or reached
        if request.events and reached - first >= request.events then return entries, reached end
      end
      if request.bytes and bytes >= request.bytes then break end
    end
    return entries, reached
  end

  -- Where the request's consumer stands. `owed` says that it has a loss to report.
  function stream.position()
    local consumer = request.consumer
    local marks = call('HMGET', base .. 'cursors', consumer, '')
    local fields = call('HMGET', base .. 'meta', 'events', 'reset_due:' .. consumer,
      'reset_told:' .. consumer, 'sent:' .. consumer, 'reset_sent:' .. consumer)
    local missed = tonumber(call('HGET', base .. 'missed', consumer)) or 0
    local told = tonumber(fields[3]) or 0
    return {
      known = marks[1], cursor = tonumber(marks[1] or marks[2]) or 0,
      head = tonumber(fields[1]) or 0, epoch = call('HGET', KEYS[1], 'epoch') or '',
      missed = missed, told = told, owed = missed > 0 or (tonumber(fields[2]) or 0) > told,
      sent = tonumber(fields[4]) or 0, reset_sent = tonumber(fields[5]) or 0,
    }
  end

  -- A receiver that reads the state after a reset has what all earlier events say, so to lose
  -- those too is no news. Not so once it is sent one of them: a lost one may be what undoes it.
  function stream.is_reported(at, lost_through)
    return lost_through <= at.told and at.sent == at.reset_sent
  end

  -- Claim the shard for a consumer, and read on from its cursor.
  --
  -- request  consumer, token, claim (milliseconds); events or bytes (when to stop, roughly)
  --          force: claim it even if somebody else has, or if there is nothing to read
  -- result   see StreamRead in presence/events.py
  function stream.take()
    local consumer, at = request.consumer, stream.position()
    local cursor, head = at.cursor, at.head
    -- From now on, even nodes that do not know this consumer keep its events.
    if not at.known then call('HSET', base .. 'cursors', consumer, digits(cursor)) end

    local claim = base .. 'claim:' .. consumer
    local function is_free()
      return (call('GET', claim) or request.token) == request.token
    end
    local claimed = request.force or (cursor < head and is_free())
    local entries, through = {}, cursor
    if claimed then
      call('SET', claim, request.token, 'PX', digits(request.claim))
      entries, through = read_after(cursor, head)
    end
    local page = {cursor, through, head, at.owed and 1 or 0, at.told, at.epoch, claimed and 1 or 0,
      entries}
    return page, through >= head
  end
end
