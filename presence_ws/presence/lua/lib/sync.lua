-- A node's regular call: renew its lease, apply a batch, run what is due, and say what changed.
-- features/sync.lua adds the features to this, and runs it.
--
-- request  lease ('' to open one), sequence (the number of this call)
--          epoch, version: what the node's last reply said
--          obeyed: the version up to which it has acted on all changes of rules
--          refilling: the node is still sending its holds again after Redis lost data
--          has_peers: it is starting, and other nodes are running
--          late: the node has changes that it should have sent long ago
--          was_down: its calls have just been failing
--          closed: the node is about to exit. Of those it holds, {sent_away, leaving}: how many
--                  it has told to reconnect, and how many had gone already; and `waiting` in lines
--          batch: places (see holds.lua), heard_at; sockets, emptied (see leases.note_places),
--                 views, counters, gaps, retire (its former leases)
--          reads: {kind, name, shard, argument} for each value that it wants (see changes.lua)
--          heads: it wants the number of each shard's last event
-- result   lease: if not the one asked for, that one is lost and the batch was not applied;
--                 '' while the group is being emptied (see rebuild.lua)
--          epoch, version: to be sent back with the next call
--          changes: a page of the log; behind: the node has missed some
--          values: of the reads, in order; heads
--          full, evicting: Redis is at its maxmemory, or has evicted keys
--          recovering, returning (see sweep.lua), swept (blocks of expired leases), now
--          peer_lapses_in: milliseconds until some node counts as silent; below 0 if one does
--          peer_late: some node has lately said that it is late
--          overdue: milliseconds since the oldest work was due that this call had to leave
--          due: milliseconds until there is more to do
--#include holds
--#include overdue
--#include rebuild
--#include sweep

local sync = {
  -- Functions that run when the batch and all that was due are applied, unless the lease is lost or
  -- a later call has overtaken this one. What they put in the table that they get is in the result.
  steps = {},
  before_timers = {},  -- likewise, but straight after the batch
}
do
  local WORK = 200  -- viewers' worth of sweeping and timers, in one call

  local function apply(lease, batch)
    leases.note_places(lease, batch.sockets, batch.emptied)
    for _, part in ipairs(batch.places or NONE) do
      holds.apply(lease.number, part, batch.heard_at)
    end
    browsers.finish()
    for _, view in ipairs(batch.views or NONE) do figures.viewed(unpack(view)) end
    for _, counter in ipairs(batch.counters or NONE) do
      local _, refusal = figures.add(unpack(counter))
      if refusal == 'no_memory' then events.note_gap(now, now + 1, 'backlog') end
    end
    for _, gap in ipairs(batch.gaps or NONE) do events.note_gap(unpack(gap)) end
    for _, former in ipairs(batch.retire or NONE) do leases.retire(former) end
  end

  -- Returns the node's lease, and whether this is its latest call.
  local function serve_lease()
    local lease = leases.find(request.lease)
    local last = lease and lease.sequence
    -- If the node is ahead of the group, in call numbers or in version, Redis has rolled back.
    local calls_missing = last and request.sequence > last + 1
    if request.epoch == meta.epoch and (calls_missing or request.version > meta.version) then
      group.begin_epoch()
    end
    if calls_missing then events.note_gap(lease.called_at, now, 'store_lost') end
    local lacks_peers = request.has_peers and call('EXISTS', home .. 'leases') == 0
    local is_other_epoch = request.epoch ~= '' and request.epoch ~= meta.epoch
    if request.refilling or lacks_peers or is_other_epoch then group.begin_recovery() end

    if not last or calls_missing then
      if lease then leases.abandon(lease) end
      lease, last = leases.open(), math.huge
      if not lease then return nil, false end
    elseif request.sequence == last + 1 then
      lease.sequence = request.sequence
      if request.batch then apply(lease, request.batch) end
    end
    lease.version, lease.closed = request.obeyed, request.closed
    leases.renew(lease)
    return lease, request.sequence >= last
  end

  -- Returns how many blocks were swept, and when there is more to do.
  local function run_what_is_due()
    if group.is_recovering() then return 0, meta.recovering_until end
    if meta.recovering_until > 0 then
      meta.recovering_until, meta.settled_epoch, changes.is_for_all = 0, meta.epoch, true
      events.in_every_shard('shard.settled')
    end
    local due = math.min(first_score(home .. 'leases') or math.huge, timers.next_due())
    if due > meta.clock then return 0, due end

    define_the_rest()
    local swept, budget, expiry = sweep.run(WORK)
    if timers.run(math.ceil(budget)) then places.end_what_is_due() end
    return swept, expiry
  end

  local function read_values()
    local values = {}
    for i, read in ipairs(request.reads or NONE) do
      known_shards[read[2]] = read[3]
      if not changes.readers[read[1]] then define_the_rest() end
      values[i] = changes.readers[read[1]](read[2], read[4])
    end
    return values
  end

  local function read_heads()
    local heads = {}
    for shard = FIRST_SHARD, LAST_SHARD do
      heads[#heads + 1] = to_number(call('HGET', base_of(shard) .. 'meta', 'events'))
    end
    return heads
  end

  function sync.run()
    local result, lease, is_current = {}, nil, false
    local is_damaged = meta.rebuild_cursor ~= '' or meta.evicted_at > 0
    local is_after_silence = meta.overdue_cursor ~= ''
    if is_damaged or is_after_silence or meta.returning_until > meta.clock then
      define_the_rest()
    end
    local is_emptying = is_damaged and rebuild.step()
    if not is_emptying then lease, is_current = serve_lease() end
    for _, step in ipairs(is_current and sync.before_timers or NONE) do step(result) end
    if is_after_silence and not is_emptying then overdue.step() end
    -- The mark must outlast the gap to that node's next call, which may itself come late.
    if request.late then meta.late_until = meta.clock + math.floor(1.5 * config.renewal) end
    local swept, due = run_what_is_due()
    for _, step in ipairs(is_current and sync.steps or NONE) do step(result) end
    group.commit()
    if not (lease or is_emptying) then
      return redis.error_reply('LEASES 999 nodes have a lease in this Redis, which is the most')
    end
    local closed = is_current and request.closed
    if closed and closed.sent_away + closed.leaving + to_number(closed.waiting) == 0 then
      leases.forget(lease)
    end

    if not group.is_recovering() then due = math.min(due, timers.next_due()) end
    result.overdue = math.max(0, meta.clock - due)
    result.returning = meta.returning_until > meta.clock
    result.peer_late = meta.late_until > meta.clock
    if result.returning then due = math.min(due, meta.returning_until) end
    if result.peer_late then due = math.min(due, meta.late_until) end

    result.lease = lease and lease.number .. ':' .. lease.token or ''
    -- A lease that survives a new epoch keeps its place in the log, since it needs its notices.
    result.behind = result.lease ~= request.lease
      or request.version < meta.trimmed or request.version > meta.version
    local read_after = result.behind and meta.version or request.version
    result.changes, result.version = changes.since(read_after)
    result.values, result.heads = read_values(), request.heads and read_heads()
    result.epoch, result.now, result.swept = meta.epoch, now, swept
    result.recovering = meta.recovering_until > 0
    result.full, result.evicting = meta.full == 1, meta.evicted_at > 0
    local lapse, has_stopped_peer = leases.next_lapse()
    result.peer_lapses_in = (lapse < math.huge and lapse or now + config.lease) - now
    result.returning = result.returning or has_stopped_peer
    local has_more = is_emptying or meta.overdue_cursor ~= '' or result.version < meta.version
    result.due = has_more and 0 or math.max(0, math.min(due - meta.clock, config.lease))
    return cjson.encode(result)
  end
end
