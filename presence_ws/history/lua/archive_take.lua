-- Read a page of a shard's events for the archiver. If it is the last page, read changed records
-- too: SQL then sees figures and events as of one moment.
--
-- request  as for stream.take, whose `bytes` also limits the records
--          limit (of records), rooms (read these records instead, changed or not)
-- result   {what stream.take read, status as JSON, records}, where a record is
--          {room, its hash, members, the show's sketch, {{day, uv, ips}, ...}}
--#include figures
--#include stream

-- Loading the group may have begun a day or an epoch, and those events belong in this page.
group.commit()
local page, is_last_page = stream.take()
local size = 0

-- A record keeps its last part once that is archived. If SQL has dropped the room since, it would
-- take the part for new, and the site would get those views twice.
local function fields_of(room)
  local flat, kept = call('HGETALL', base .. 'figures:' .. room), {}
  if not request.rooms or call('ZSCORE', base .. 'unarchived', room) then return flat end
  for i = 1, #flat, 2 do
    if sub(flat[i], 1, 2) ~= 't:' then append_pair(kept, flat[i], flat[i + 1]) end
  end
  return kept
end

local function read(room)
  local flat, sketches, days = fields_of(room), {}, {}
  for i = 1, #flat, 2 do
    local day = string.match(flat[i], '^t:(%d+)/.*#$')
    if day and not days[day] then
      local pair = call('MGET', records.sketch_keys({base = base, room = room}, day))
      days[day], size = true, size + #(pair[1] or '') + #(pair[2] or '')
      sketches[#sketches + 1] = {day, pair[1] or '', pair[2] or ''}
    end
  end
  local show = call('MGET', base .. 'members:' .. room, base .. 'crowd:' .. room)
  size = size + #(show[1] or '') + #(show[2] or '')
  return {room, flat, show[1] or '', show[2] or '', sketches}
end

local found = {}
if is_last_page then
  local rooms = request.rooms
    or call('ZRANGE', base .. 'unarchived', '0', digits(request.limit - 1))
  for _, room in ipairs(rooms) do
    if size >= request.bytes and not request.rooms then break end
    found[#found + 1] = read(room)
  end
end
local progress = call('HMGET', base .. 'meta', 'archived', 'turn')
local status = {to_number(progress[1]), meta.reconcile > 0, now, to_number(progress[2])}
return {page, cjson.encode(status), found}
