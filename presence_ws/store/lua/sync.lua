-- The one call: renew a lease, apply a batch, do what is due, and report what changed.
--
-- request  lease ('' to open one), sequence, epoch, version, orders: where the node stands
--          refilling: it is still adding its holds again after Redis lost data
--          closing: it is about to exit
--          batch: holds with their weights (as text), hurried, beats, views, counters, retire
--          read: rooms whose figures it wants
-- result   lease: if not the one asked for, that one is lost and the batch was not applied
--          epoch, version, orders_read: where the node stands now
--          rooms: figures of the rooms asked for and of those that this call changed
--          changed: rooms that others changed since `version`, or true for "too many to say"
--          orders, settling, swept, events (the number of the last), now
--          due: milliseconds until there is more to do
--#include leases
--#include orders

local WORK, CHANGED_LISTED = 200, 500
local NONE = {}

local function apply(lease, batch)
  -- First, because the node dropped the beats that came before a hurry: those here came after.
  for _, hold in ipairs(batch.hurried or NONE) do holds.hurry(hold) end
  holds.set(lease, batch.holds or NONE, batch.weights)
  for _, beat in ipairs(batch.beats or NONE) do holds.beat(unpack(beat)) end
  for _, view in ipairs(batch.views or NONE) do figures.viewed(unpack(view)) end
  for _, counter in ipairs(batch.counters or NONE) do figures.add(unpack(counter)) end
  for _, former in ipairs(batch.retire or NONE) do leases.retire(former) end
end

-- Returns when the next deadline is due.
local function run_chores(budget)
  while true do
    local first = call('ZRANGE', base .. 'deadlines', '0', '0', 'WITHSCORES')
    local chore, due = first[1], tonumber(first[2]) or math.huge
    if due > meta.clock or budget <= 0 then return due end
    shard.cancel(chore)
    -- A kind that only a later release knows is dropped, so that it cannot block the rest.
    local run = shard.chores[string.sub(chore, 1, 1)]
    budget = budget - (run and run(string.sub(chore, 2)) or 1)
  end
end

local lease = request.lease
local last = tonumber(call('HGET', base .. 'sequences', lease))
local gap = last and request.sequence > last + 1
if request.epoch == meta.epoch and (gap or request.version > meta.version) then
  shard.begin_epoch()
end
if request.refilling or (request.epoch ~= '' and request.epoch ~= meta.epoch) then
  shard.unsettle()
end

if not last or gap then
  lease = leases.open()
elseif request.sequence == last + 1 then
  call('HSET', base .. 'sequences', lease, digits(request.sequence))
  apply(lease, request.batch or NONE)
end
leases.renew(lease)

local swept, due = 0, meta.settle
if meta.settle <= meta.clock then
  if meta.settle > 0 then
    meta.settle = 0
    shard.emit('shard.settled')
  end
  swept, due = leases.sweep(WORK)
  due = math.min(due, run_chores(WORK - swept))
end

local changed = NONE
if request.epoch == meta.epoch and request.version < meta.version then
  changed = call('ZRANGE', base .. 'changed', '(' .. digits(request.version), '+inf', 'BYSCORE',
    'LIMIT', '0', digits(CHANGED_LISTED + 1))
  if #changed > CHANGED_LISTED then changed = true end
end
shard.commit()
if request.closing then leases.forget_if_empty(lease) end

local read = {}
for _, room in ipairs(shard.touched) do read[#read + 1] = rooms.read(room) end
for _, room in ipairs(request.read or NONE) do
  if not shard.touched[room] then read[#read + 1] = rooms.read(room) end
end
local new_orders, orders_read, more_orders = orders.read(request.orders)

return cjson.encode({
  lease = lease, epoch = meta.epoch, version = meta.version, orders_read = orders_read,
  rooms = read, changed = changed, orders = new_orders, settling = meta.settle > 0, swept = swept,
  events = meta.events, now = now,
  due = more_orders and 0 or math.max(0, math.min(due - meta.clock, config.lease)),
})
