-- Read a page of a shard's events for the archiver. If it is the last page, read changed records
-- too: SQL then sees figures and events as of one moment.
--
-- request  consumer, token (for events_ack), bytes (of events or of records, roughly),
--          limit (of records), rooms (read these records instead, changed or not)
-- result   {status as JSON, stream entries, records}, where a record is
--          {room, its hash, members, crowd, {{day, uv, ips}, ...}}
--#include figures

local CLAIM = 600000

-- Opening the shard may have begun a day or an epoch, and those events belong in this page.
shard.commit()
local marks = call('HMGET', base .. 'cursors', request.consumer, '')
local reached, entries, size = tonumber(marks[1] or marks[2]) or 0, {}, 0
call('SET', base .. 'claim:' .. request.consumer, request.token, 'PX', digits(CLAIM))
while reached < meta.events and size < request.bytes do
  local page = call('XRANGE', base .. 'events', digits(reached + 1), '+', 'COUNT', '16')
  for _, entry in ipairs(page) do
    entries[#entries + 1], size = entry, size + #entry[2][6] + 50
  end
  reached = #page > 0 and tonumber(string.match(page[#page][1], '%d+')) or meta.events
end

local function read(room)
  local flat, sketches, days = call('HGETALL', base .. 'figures:' .. room), {}, {}
  for i = 1, #flat, 2 do
    local day = string.match(flat[i], '^t:(%d+)/.*#$')
    if day and not days[day] then
      local pair = call('MGET', records.sketch_keys(room, tonumber(day)))
      days[day], size = true, size + #(pair[1] or '') + #(pair[2] or '')
      sketches[#sketches + 1] = {day, pair[1] or '', pair[2] or ''}
    end
  end
  local show = call('MGET', base .. 'members:' .. room, base .. 'crowd:' .. room)
  size = size + #(show[1] or '') + #(show[2] or '')
  return {room, flat, show[1] or '', show[2] or '', sketches}
end

local found = {}
if reached >= meta.events then
  size = 0
  local rooms = request.rooms or call('ZRANGE', base .. 'unarchived', '0', digits(request.limit - 1))
  for _, room in ipairs(rooms) do
    if size >= request.bytes and not request.rooms then break end
    found[#found + 1] = read(room)
  end
end
local status = {meta.epoch, meta.events, meta.archived, meta.roll > 0, now, meta.turn, reached}
return {cjson.encode(status), entries, found}
