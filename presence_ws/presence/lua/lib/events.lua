-- Writes events to the shards' streams, for webhooks and the archiver (see stream.lua).
--#include group
--#include shards

local events = {}
do
  local by_shard, has_webhook = {}, nil
  local beyond_rows = {}  -- shard -> how many more events than rows it has

  function events.add(shard, row)
    if config.backlog > 0 then
      local rows = list_in(by_shard, shard)
      rows[#rows + 1] = row
    end
  end

  -- It goes to the room's shard, or else to the viewer's, or else to the group's first.
  function events.emit(kind, viewer, room, detail)
    local name = room or viewer
    local shard = name and shard_of(name) or FIRST_SHARD
    events.add(shard, {kind, viewer or false, room or false, detail})
  end

  -- One for each viewer of a room, and all in one row. `dates` are by viewer.
  function events.of_viewers(kind, viewers, room, dates)
    if config.backlog == 0 or #viewers == 0 then return end
    local shard = shard_of(room)
    local rows = list_in(by_shard, shard)
    rows[#rows + 1] = {kind, viewers, room, next(dates) and dates}
    beyond_rows[shard] = (beyond_rows[shard] or 0) + #viewers - 1
  end

  -- An event that webhooks never see.
  function events.for_archiver(kind, viewer, room, detail)
    if config.archive then events.emit('figures.' .. kind, viewer, room, detail) end
  end

  function events.in_every_shard(kind, detail)
    for shard = FIRST_SHARD, LAST_SHARD do events.add(shard, {kind, false, false, detail}) end
  end

  -- History lacks something of that time. `cause` is as in history/gaps.py.
  function events.note_gap(since, till, cause)
    events.for_archiver('missing', nil, nil, {since = since, ['until'] = till, cause = cause})
  end

  function events.has_webhook()
    if has_webhook == nil then
      has_webhook = config.webhooks
      -- One that is being rolled out is not in this node's settings yet, but it has a cursor.
      for _, consumer in ipairs(has_webhook and NONE or call('HKEYS', home .. 'cursors')) do
        has_webhook = has_webhook or find(consumer, '^webhook:') ~= nil
      end
    end
    return has_webhook
  end

  -- An event that the archiver has no use for.
  function events.for_webhooks(kind, viewer, room, detail)
    if events.has_webhook() then events.emit(kind, viewer, room, detail) end
  end

  local function append(shard, rows)
    local own, count = base_of(shard), #rows + (beyond_rows[shard] or 0)
    local last = call('HINCRBY', own .. 'meta', 'events', digits(count))
    if last == count and call('HSETNX', own .. 'meta', 'format', digits(FORMAT)) == 1 then
      -- The shard's numbering was evicted, and ids must not be used again.
      call('UNLINK', own .. 'events', own .. 'cursors')
      group.begin_epoch()
    end
    -- An entry is a whole call's events. Its id is the number of the last one.
    call('XADD', own .. 'events', 'MINID', '~', digits(math.max(0, last - config.backlog)),
      digits(last) .. '-0', 'epoch', meta.epoch, 'at', digits(now), 'events', cjson.encode(rows))
  end

  table.insert(group.before_commit, function()
    if group.is_announcing_reset and config.backlog > 0 then
      for shard = FIRST_SHARD, LAST_SHARD do
        table.insert(list_in(by_shard, shard), 1, {'presence.reset', false, false})
      end
    end
    for shard, rows in pairs(by_shard) do append(shard, rows) end
  end)

  if group.silent_since then events.for_archiver('gap', nil, nil, group.silent_since) end
end
