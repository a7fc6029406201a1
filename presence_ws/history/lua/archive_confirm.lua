-- SQL has committed what archive_take read. Drop that from Redis, and put back what only SQL has.
--
-- request  epoch, repair_version: as archive_take read them. A new show, an erasure or another
--            archiver's repair raises repair_version, and these repairs are then out of date.
--          rooms: {room, version as read, repair or null}; see Repair in archive_store.py
--          archived: {from, to}, to move the serial number of the last SQL transaction reflected
--          reconcile: SQL may have missed events, and wants a reconciliation
-- ARGV[3..] the sketches and member lists that repairs refer to, by their index in ARGV
-- result   whether all was done. If not, the rooms in question will be read again.
--#include figures
--#include shows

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
  shows.label(record, repair.title, repair.off_air)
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

local up_to_date = {}  -- rooms that SQL lacks nothing of

-- Drop the parts and day sketches that SQL now has, unless they have changed since they were read.
local function drop_archived(record, version)
  local fields, archived = record.fields, {}
  local unchanged = (fields.version or '0') == version
  for field, value in pairs(fields) do
    local part, day = string.match(field, '^t:((%d+)/[^:]*):#$')
    if part and tonumber(value) <= tonumber(version) then
      if part ~= fields.part then archived[part] = true end
      if unchanged then call('DEL', records.sketch_keys(record, day)) end
    end
  end
  local function is_archived(field) return archived[string.match(field, '^t:([^:]*)') or ''] end
  if next(archived) then records.drop(record, is_archived) end
  if unchanged then
    up_to_date[#up_to_date + 1] = record.room
  else
    call('ZADD', base .. 'unarchived', 'XX', group.stamp(), record.room)
  end
end

local done = request.epoch == meta.epoch
if done then
  local progress = call('HMGET', base .. 'meta', 'turn', 'archived')
  local current, repaired = request.repair_version == to_number(progress[1]), nil
  for _, row in ipairs(request.rooms) do
    known_shards[row[1]] = request.shard
    local repair = row[3] ~= cjson.null and row[3]
    if repair and not current then
      done = false
    else
      local record = records.open(row[1])
      drop_archived(record, row[2])
      if repair then apply_repair(record, repair) end
      repaired = repair and record or repaired
    end
  end
  call_on_all('ZREM', base .. 'unarchived', up_to_date)
  -- Repairs add to counters, so two archivers must not both make them.
  if repaired then records.outdate_repairs(repaired) end
  if done and request.archived and request.archived[1] == to_number(progress[2]) then
    call('HSET', base .. 'meta', 'archived', digits(request.archived[2]))
  end
  if request.reconcile and meta.reconcile == 0 then reconcile.request() end
end
group.commit()
return cjson.encode(done)
