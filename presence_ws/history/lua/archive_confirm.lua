-- SQL has committed what archive_take read. Drop that from Redis, and put back what only SQL has.
--
-- request  as for acknowledge()
--          pages: one for each of some shards of a group, with
--            shard, token, through: for acknowledge()
--            epoch, repair_version: as archive_take read them. A new show, an erasure or another
--              archiver's repair raises repair_version, and these repairs are then out of date.
--            rooms: {room, version as read, the days read, whether it has earlier parts, repair
--              or null}; see Repair in archive_store.py
--            archived: {from, to}, to move the serial number of the last SQL transaction reflected
--            reconcile: SQL may have missed events, and wants a reconciliation
-- ARGV[3..] the sketches and member lists that repairs refer to, by their index in ARGV
-- result   for each page, whether all was done. If not, the rooms in question will be read again.
--#include figures
--#include shows
--#include acknowledge

local function merge_members(record, repair)
  local key = base .. 'members:' .. record.room
  local members, current = ARGV[repair.members], call('GET', key) or ''
  -- SQL's list has all that was read. Only those who came since can be missing from it.
  for i = repair.members_read + 1, #current, records.DIGEST do
    local digest = string.sub(current, i, i + records.DIGEST - 1)
    if not string.find(members, digest, 1, true) then members = members .. digest end
  end
  if members ~= '' then call('SET', key, members) end
  return members
end

local function apply_repair(record, repair)
  local room = record.room
  if repair.erase then records.erase(record) end
  if repair.restart then
    records.begin_show(record, repair.show > 0 and repair.show or now)
    reconcile.scan(room)
  end
  changes.note(ROOM_CHANGED, room)
  record.renew = true
  if not record.fields.born then records.set(record, 'born', group.stamp()) end
  if repair.show == 0 then return end
  records.set(record, 'show', repair.show)
  records.set(record, 'known', 1)
  shows.label(record, repair.title, repair.off_air, repair.started)
  for name, amount in pairs(repair.counters) do
    records.set(record, 'c:' .. name, records.number(record, 'c:' .. name) + amount)
  end
  records.raise(record, 'peak', repair.peak)
  records.raise(record, 'total', repair.total)
  if ARGV[repair.sketch] ~= '' then
    call('SET', base .. 'restoring', ARGV[repair.sketch])
    call('PFMERGE', base .. 'crowd:' .. room, base .. 'restoring')
    call('DEL', base .. 'restoring')
  end
  if repair.rough then records.set(record, 'rough', 1) end
  records.recount(record, record.fields.rough and '' or merge_members(record, repair))
end

-- Drop the parts before the current one, unless they have changed since they were read.
local function drop_earlier_parts(record, version)
  local archived = {}
  for field, value in pairs(record.fields) do
    local part = string.match(field, '^t:([^:]*):#$')
    if part and part ~= record.fields.part and tonumber(value) <= tonumber(version) then
      archived[part] = true
    end
  end
  records.drop(record, function(field) return archived[string.match(field, '^t:([^:]*)') or ''] end)
end

-- Returns whether all was done, and the rooms that SQL lacks nothing of.
local function settle_rooms(page)
  local may_repair = page.repair_version == to_number(call('HGET', base .. 'meta', 'turn'))
  local done, repaired, up_to_date, sketches = true, nil, {}, {}
  for _, row in ipairs(page.rooms) do
    local room, version, days, has_earlier_parts, repair = unpack(row)
    known_shards[room] = page.shard
    repair = repair ~= cjson.null and repair
    if repair and not may_repair then
      done = false
    else
      if (call('HGET', base .. 'figures:' .. room, 'version') or '0') == version then
        up_to_date[#up_to_date + 1] = room
        for _, day in ipairs(days) do
          append_pair(sketches, records.sketch_keys({base = base, room = room}, day))
        end
      else
        call('ZADD', base .. 'unarchived', 'XX', group.stamp(), room)
      end
      if has_earlier_parts then drop_earlier_parts(records.open(room), version) end
      if repair then
        repaired = records.open(room)
        apply_repair(repaired, repair)
      end
    end
  end
  for first = 1, #sketches, 1000 do
    call('DEL', unpack(sketches, first, math.min(first + 999, #sketches)))
  end
  -- Repairs add to counters, so two archivers must not both make them.
  if repaired then records.outdate_repairs(repaired) end
  return done, up_to_date
end

-- An error undoes nothing, and only the commit saves repairs. So each step is taken for all pages
-- before the next, and a fault in one shard cannot mark another's unsaved repair as made.
local function for_each_page(step)
  for i, page in ipairs(request.pages) do
    base = base_of(page.shard)
    if page.epoch == meta.epoch then step(page, i) end
  end
end

local done = {}
for i = 1, #request.pages do done[i] = false end
for_each_page(function(page, i) done[i], page.up_to_date = settle_rooms(page) end)
for_each_page(function(page)
  call_on_all('ZREM', base .. 'unarchived', page.up_to_date)
  guest_rooms.archived(base, #page.up_to_date)
  if page.reconcile and meta.reconcile == 0 then reconcile.request() end
end)
group.commit()
for_each_page(function(page, i)
  acknowledge(page.token, page.through)
  local archived = done[i] and page.archived
  if archived and archived[1] == to_number(call('HGET', base .. 'meta', 'archived')) then
    call('HSET', base .. 'meta', 'archived', digits(archived[2]))
  end
end)
return cjson.encode(done)
