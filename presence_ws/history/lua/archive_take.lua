-- Read a page of events for the archiver, from each of some shards of a group. With a shard's last
-- page, read its changed records too: SQL then sees figures and events as of one moment.
--
-- request  as for stream.take
--          shards; for each: limit (of records), sketch_bytes (when to stop reading them, roughly)
--          rooms: of the one shard, read these records instead, changed or not
-- result   for each shard {what stream.take read, status as JSON, records}, where a record is
--          {room, its hash as one text, its days as one text, members, the show's sketch,
--          and then each day's uv and ips}
--#include figures
--#include stream

-- It joins a hash's fields and values. UTF-8 never has this byte.
local SEPARATOR = '\255'

-- Loading the group may have begun a day or an epoch, and those events belong in these pages.
group.commit()

-- A record keeps its last part once that is archived. If SQL has dropped the room since, it would
-- take the part for new, and the site would get those views twice.
local function fields_of(room)
  local flat = call('HGETALL', base .. 'figures:' .. room)
  if not request.rooms or call('ZSCORE', base .. 'unarchived', room) then return flat end
  local kept = {}
  for i = 1, #flat, 2 do
    if sub(flat[i], 1, 2) ~= 't:' then append_pair(kept, flat[i], flat[i + 1]) end
  end
  return kept
end

-- Returns the record, and the size of its members and sketches.
local function read(room)
  local fields = table.concat(fields_of(room), SEPARATOR)
  local keys, days = {base .. 'members:' .. room, base .. 'crowd:' .. room}, {}
  local is_listed, place = {}, {base = base, room = room}
  for day in string.gmatch(SEPARATOR .. fields, '\255t:(%d+)/') do
    if not is_listed[day] then
      is_listed[day], days[#days + 1] = true, day
      append_pair(keys, records.sketch_keys(place, day))
    end
  end
  local values, size = call('MGET', unpack(keys)), 0
  for i = 1, #keys do
    values[i] = values[i] or ''
    size = size + #values[i]
  end
  return {room, fields, table.concat(days, ' '), unpack(values)}, size
end

local function read_records()
  local rooms = request.rooms
    or call('ZRANGE', base .. 'unarchived', '0', digits(request.limit - 1))
  local found, total = {}, 0
  for i, room in ipairs(rooms) do
    if total >= request.sketch_bytes and not request.rooms then break end
    local record, size = read(room)
    found[i], total = record, total + size
  end
  return found
end

local pages = {}
for i, shard in ipairs(request.shards) do
  base = base_of(shard)  -- which stream.lua goes by too
  local page, is_last_page = stream.take()
  local progress = call('HMGET', base .. 'meta', 'archived', 'turn')
  local status = {to_number(progress[1]), meta.reconcile > 0, now, to_number(progress[2])}
  pages[i] = {page, cjson.encode(status), is_last_page and read_records() or NONE}
end
return pages
