-- Reading a shard's event stream. Webhooks and the archiver both read through this.
--
-- events            stream  one entry per call; its id is the number of its last event
-- cursors           hash    consumer -> last event acknowledged; '' -> last event trimmed
-- missed            hash    consumer -> events that it lost and has yet to report
-- claim:<consumer>  string  a token; while it exists, only its owner reads for that consumer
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

  -- Claim the shard for a consumer, and read on from its cursor.
  --
  -- request  consumer, token, claim (milliseconds); events or bytes (when to stop, roughly)
  --          force: claim it even if somebody else has, or if there is nothing to read
  -- result   see StreamRead in store/events.py
  function stream.take()
    local consumer = request.consumer
    local marks = call('HMGET', base .. 'cursors', consumer, '')
    local cursor = tonumber(marks[1] or marks[2]) or 0
    -- From now on, even nodes that do not know this consumer keep its events.
    if not marks[1] then call('HSET', base .. 'cursors', consumer, digits(cursor)) end
    local fields = call('HMGET', KEYS[1], 'events', 'epoch')
    local head, epoch = tonumber(fields[1]) or 0, fields[2] or ''
    local missed = tonumber(call('HGET', base .. 'missed', consumer)) or 0

    local claim = base .. 'claim:' .. consumer
    local function is_free()
      return (call('GET', claim) or request.token) == request.token
    end
    local claimed = request.force or ((cursor < head or missed > 0) and is_free())
    local entries, through = {}, cursor
    if claimed then
      call('SET', claim, request.token, 'PX', digits(request.claim))
      entries, through = read_after(cursor, head)
    end
    return {cursor, through, head, missed, epoch, claimed and 1 or 0, entries}, through >= head
  end
end
