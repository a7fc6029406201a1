-- Runs one of a feature's actions on a room's figures, at most once for each idempotency key.
--
-- once:<key>  string  for an idempotency key: a digest of the request, a newline and the result
--
-- request  action, room and the action's own fields; key and digest, if it must not be repeated
-- result   the action's, or refused: why nothing was done
--#include figures

local ONCE_KEPT = 86400000
local operator, room = {}, request.room

-- Count those who are present in the show that has just begun.
function operator.count_present(record)
  local count = call('ZCARD', base .. 'room:' .. room)
  if count > 0 then
    reconcile.note_count(room, count, true)
    reconcile.scan(room)
  end
  records.outdate_repairs(record)
  changes.note(ROOM_CHANGED, room)
  return {id = record.fields.show, total = count, peak = records.number(record, 'peak')}
end

function operator.run(actions)
  local once = request.key and base .. 'once:' .. request.key
  local earlier = once and call('GET', once)
  local answer
  if earlier then
    local digest, result = split(earlier)
    -- Before 0.3 a view's address had another digest, so such a request cannot be compared.
    local is_older = sub(request.digest, 1, 1) == 'k' and sub(digest, 1, 1) ~= 'k'
    local is_same = digest == request.digest or is_older
    answer = is_same and result or cjson.encode({refused = 'key_reused'})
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
end
