-- What the operator does to a room's figures: one of `actions`, at most once for each key.
--
-- once:<key>  string  for an idempotency key: a digest of the request, a newline and the result
--
-- request  action, room and the action's own fields; key and digest, if it must not be repeated
-- result   the action's, or refused: why nothing was done
--#include figures
--#include shows

local ONCE_KEPT = 86400000
local room, actions = request.room, {}

-- Count those who are present in the show that has just begun.
local function count_present(record)
  local count = call('ZCARD', base .. 'room:' .. room)
  if count > 0 then
    reconcile.note_count(room, count, true)
    reconcile.scan(room)
  end
  records.outdate_repairs(record)
  changes.note(ROOM_CHANGED, room)
  return {id = record.fields.show, total = count, peak = records.number(record, 'peak')}
end

function actions.add()
  local value, refused = figures.add(room, request.counter, request.by)
  return {value = value and digits(value), refused = refused}
end

function actions.view()
  figures.viewed(room, 1, request.address ~= '' and {request.address} or NONE)
  if config.archive then records.collect(records.open(room), 'page_viewers', {request.viewer}) end
  if config.archive then events.add(request.shard, {'figures.viewed', request.viewer, false}) end
  return {}
end

function actions.start_show(record)
  shows.start(record, request.title or '')
  return count_present(record)
end

-- With `show`, only if that is the current one.
function actions.end_show(record)
  local current = record.fields.show
  if current and (request.show or current) == current and not shows.is_off_air(record) then
    shows.finish(record)
    count_present(record)
  end
  return {last = shows.last_ended(record), at = record.fields.show}
end

function actions.erase(record)
  records.erase(record)
  events.for_archiver('room_erased', nil, room, group.stamp())
  return count_present(record)
end

local once = request.key and base .. 'once:' .. request.key
local earlier = once and call('GET', once)
local answer
if earlier then
  local digest, result = split(earlier)
  -- Before 0.3 a view's address had another digest, so such a request cannot be compared.
  local is_older = sub(request.digest, 1, 1) == 'k' and sub(digest, 1, 1) ~= 'k'
  answer = (digest == request.digest or is_older) and result or cjson.encode({refused = 'key_reused'})
elseif meta.full == 1 and request.action ~= 'erase' then
  answer = cjson.encode({refused = 'no_memory'})
else
  local record = records.open(room)
  local result = actions[request.action](record)
  if record.part_prefix and request.action ~= 'erase' then records.set(record, 'kept', 1) end
  answer = cjson.encode(result)
  if once and not result.refused then
    local note = request.digest .. '\n' .. answer
    call('SET', once, note, 'PX', digits(ONCE_KEPT))
    -- In the room's shard, so that SQL gets it together with what the request did.
    events.for_archiver('once', nil, room, {request.key, note})
  end
end
group.commit()
return answer
