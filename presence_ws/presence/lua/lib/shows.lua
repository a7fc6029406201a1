-- Starting and ending shows. The time from an end to the next start is a show that is off air.
--
-- These fields are in the room's record (records.lua). Each holds the id of the show that it is
-- about, and means nothing for any other.
--     title     the id, a newline and the title
--     started   the id, unless the show is the one that the room's first join or counter began
--     off_air   the id, if the show is off air
--     ended     the id, a newline and the last figures of the show before it, as JSON
--#include records

local shows = {}

local function text_of(record, field)
  if not record.fields[field] then return nil end
  local id, text = split(record.fields[field])
  return id == record.fields.show and text or nil
end

function shows.is_off_air(record)
  return record.fields.show ~= nil and record.fields.off_air == record.fields.show
end

function shows.label(record, title, off_air, started)
  records.drop(record, function(field)
    return field == 'title' or field == 'off_air' or field == 'started'
  end)
  if started then records.set(record, 'started', record.fields.show) end
  if title ~= '' then records.set(record, 'title', record.fields.show .. '\n' .. title) end
  if off_air then records.set(record, 'off_air', record.fields.show) end
end

local function begin_next(record, title, off_air)
  local room, number = record.room, records.number
  local last = {number(record, 'show'), number(record, 'total'), number(record, 'peak')}
  local id = math.max(now, last[1] + 1)
  -- A record from 0.2 has only its title to tell, until SQL has repaired it.
  local was_started = record.fields.started == record.fields.show or text_of(record, 'title')
  if last[1] > 0 and was_started and not shows.is_off_air(record) then
    events.emit('show.ended', nil, room, digits(last[1]))
  end
  records.drop(record, function(field) return field == 'ended' end)
  records.begin_show(record, id)
  records.set(record, 'known', 1)
  records.part(record)
  shows.label(record, title, off_air, true)
  events.for_archiver('show', nil, room, {id, unpack(last)})
  events.for_archiver('label', nil, room, {id, title, off_air})
end

function shows.start(record, title)
  begin_next(record, title, false)
  events.emit('show.started', nil, record.room, record.fields.show)
end

function shows.finish(record)
  local last = {title = text_of(record, 'title')}
  for field, value in pairs(record.fields) do
    if field == 'show' or records.is_of_show(field) then last[field] = value end
  end
  begin_next(record, '', true)
  records.set(record, 'ended', record.fields.show .. '\n' .. cjson.encode(last))
end

-- While the room is off air, the fields that its record had at the end. Redis may have lost them.
function shows.last_ended(record)
  local text = text_of(record, 'ended')
  return text and cjson.decode(text)
end
