-- A node's regular call: renew its lease, apply a batch, run what is due, and report what changed.
--
-- request  lease ('' to open one), sequence (the number of this call)
--          epoch, version, moderation: what the node's last reply said
--          refilling: the node is still sending its holds again after Redis lost data
--          closing: the node is about to exit
--          late: the node has changes that it should have sent long ago
--          outage: see outages.lua
--          batch: holds with their weights (as text), expire_now, beats, views, counters,
--                 retire (its former leases), replaced and browsers (see sign_in.lua),
--                 members (see member_rows.lua)
--          read: rooms whose figures it wants
--          windows: {room, size} for each list of members that it wants
--          statuses: only if it watches users of this shard; see status_log.serve
--          Only where rooms have policies:
--          policies_read, removals_read: how far it has read those logs; policies_taken: only now
--          restore_policies: {room, record}; joins_for_seats, seats: see seats.lua
--          devices: rows for devices.note
-- result   lease: if not the one asked for, that one is lost and the batch was not applied;
--                 '' while the shard is being emptied (see eviction.lua)
--          epoch, version, moderation_read: to be sent back with the next call
--          rooms: figures of the rooms asked for and of those that this call changed
--          changed: rooms that others changed since `version`, or true for "too many to say"
--          windows: those asked for, in order; see member_list.read
--          members_changed: rooms whose list this call changed
--          held_members: see member_rows.report
--          moderation: new kicks and bans
--          replaced: see sign_in.apply; statuses: see status_log.serve
--          policies, removals: a page of each log, if it has news; verdicts: see seats.serve
--          full, evicting: Redis is at its maxmemory, or has evicted keys
--          recovering, swept (holds of expired leases), events (the number of the last), now
--          peer_silent: milliseconds since the oldest lease was renewed; 0 while recovering
--          peer_late: some node has lately said that it is late
--          overdue: milliseconds since the oldest work was due that this call had to leave
--          due: milliseconds until there is more to do
--#include eviction
--#include leases
--#include member_rows
--#include moderation
--#include outages
--#include seats
--#include sign_in

local WORK, CHANGED_LISTED = 200, 500
local NONE = {}

local function apply(lease, batch)
  if request.joins_for_seats then seats.take(batch, request.joins_for_seats) end
  -- First: when a node expires a hold it drops that hold's unsent beats, so any here are newer.
  for _, hold in ipairs(batch.expire_now or NONE) do holds.expire_now(hold) end
  holds.set(lease, batch.holds or NONE, batch.weights)
  if batch.beats then holds.beat(batch.beats) end
  if batch.members then member_rows.apply(lease, batch.members) end
  for _, view in ipairs(batch.views or NONE) do figures.viewed(unpack(view)) end
  for _, counter in ipairs(batch.counters or NONE) do figures.add(unpack(counter)) end
  for _, former in ipairs(batch.retire or NONE) do leases.retire(former) end
end

local function serve_lease()
  local lease, replaced = request.lease, NONE
  local last = tonumber(call('HGET', base .. 'sequences', lease))
  -- If the node is ahead of the shard, in call numbers or in version, Redis has rolled back.
  local calls_missing = last and request.sequence > last + 1
  if request.epoch == meta.epoch and (calls_missing or request.version > meta.version) then
    shard.begin_epoch()
  end
  if request.refilling or (request.epoch ~= '' and request.epoch ~= meta.epoch) then
    shard.begin_recovery()
  end

  if not last or calls_missing then
    lease = leases.open()
  elseif request.sequence == last + 1 then
    call('HSET', base .. 'sequences', lease, digits(request.sequence))
    if request.batch then
      apply(lease, request.batch)
      replaced = sign_in.apply(request.batch)
    end
  end
  leases.renew(lease)
  -- Until after its next call, which a late node may make late.
  if request.late then meta.late_until = meta.clock + math.floor(1.5 * config.renewal) end
  if request.outage then outages.take(request.outage) end
  return lease, replaced, lease == request.lease and request.sequence >= last
end

for _, row in ipairs(request.restore_policies or NONE) do policies.write(row[1], row[2]) end

-- A call is not current if its lease is lost, or if a later one has overtaken it.
local lease, replaced, is_current = '', NONE, false
if meta.evicted_at == 0 or not eviction.repair() then
  lease, replaced, is_current = serve_lease()
end

local swept, due, peer_silent = 0, meta.recovering_until, 0
if meta.recovering_until <= meta.clock then
  if meta.recovering_until > 0 then
    meta.recovering_until, meta.settled_epoch = 0, meta.epoch
    shard.emit('shard.settled')
  end
  swept, due = leases.sweep(WORK)
  peer_silent = math.max(0, config.lease - (due - meta.clock))
  due = math.min(due, timers.run(WORK - swept))
end

local verdicts
if is_current then
  for _, row in ipairs(request.devices or NONE) do devices.note(lease, row) end
  verdicts = request.seats and seats.serve(request.seats)
  if request.policies_taken then policies.note_reader(lease, request.policies_read) end
end

if config.member_rooms and meta.members_due > 0 and meta.members_due <= meta.clock then
  members.run_checks()
end
for _, window in ipairs(request.windows or NONE) do members.check(window[1]) end
local own_rows, held_members = request.batch and request.batch.members, nil
if own_rows or (config.member_rooms and request.version < meta.members_shared) then
  held_members = member_rows.report(own_rows or NONE)
end

local changed = NONE
if request.epoch == meta.epoch and request.version < meta.version then
  changed = call('ZRANGE', base .. 'changed', '(' .. digits(request.version), '+inf', 'BYSCORE',
    'LIMIT', '0', digits(CHANGED_LISTED + 1))
  if #changed > CHANGED_LISTED then changed = true end
end
local statuses = request.statuses and status_log.serve(request.statuses)
shard.commit()
if request.closing then leases.forget_if_empty(lease) end

local read = {}
for _, room in ipairs(shard.touched) do read[#read + 1] = rooms.read(room) end
for _, room in ipairs(request.read or NONE) do
  if not shard.touched[room] then read[#read + 1] = rooms.read(room) end
end
local windows = request.windows and members.read_windows(request.windows)
local members_changed = modules.is_loaded(members) and members.changed or nil
if config.member_rooms and meta.members_due > 0 then due = math.min(due, meta.members_due) end
local actions, moderation_read, more_actions = NONE, digits(meta.last_action), false
if tonumber(request.moderation) < meta.last_action then
  actions, moderation_read, more_actions = moderation.read(request.moderation)
end
local policy_page, removal_page
if to_number(request.policies_read) < meta.last_policy then
  policy_page = policies.read(request.policies_read or '0')
end
if to_number(request.removals_read) < meta.last_removal then
  removal_page = removals.read(request.removals_read or '0')
end
local more = more_actions or (policy_page or NONE).more or (removal_page or NONE).more

return cjson.encode({
  lease = lease, epoch = meta.epoch, version = meta.version, moderation_read = moderation_read,
  rooms = read, changed = changed, moderation = actions, recovering = meta.recovering_until > 0,
  swept = swept, events = meta.events, now = now, peer_silent = peer_silent,
  peer_late = meta.late_until > meta.clock, overdue = math.max(0, meta.clock - due),
  windows = windows, members_changed = members_changed, held_members = held_members,
  statuses = statuses, replaced = replaced, full = meta.full == 1, evicting = meta.evicted_at > 0,
  policies = policy_page, removals = removal_page, verdicts = verdicts,
  due = (more or lease == '') and 0 or math.max(0, math.min(due - meta.clock, config.lease)),
})
