-- Claim a shard's events for one consumer, and read those after its cursor.
--
-- events            stream  one entry per call; its id is the number of its last event
-- cursors           hash    consumer -> last event acknowledged; '' -> last event trimmed
-- missed            hash    consumer -> events that it lost and has yet to report
-- claim:<consumer>  string  the claim's token, until it lapses
--
-- request  consumer, token, claim (milliseconds), limit
-- result   {cursor, head, missed, epoch, busy} then the entries, raw.
--          No claim is made if there is nothing to read or report.
--#include base

local marks = call('HMGET', base .. 'cursors', request.consumer, '')
local cursor = tonumber(marks[1] or marks[2]) or 0
-- From now on, even nodes that do not know this consumer keep its events.
if not marks[1] then call('HSET', base .. 'cursors', request.consumer, digits(cursor)) end
local meta = call('HMGET', KEYS[1], 'events', 'epoch')
local head = tonumber(meta[1]) or 0
local missed = tonumber(call('HGET', base .. 'missed', request.consumer)) or 0
local result = {cursor, head, missed, meta[2] or '', 0}
if cursor >= head and missed == 0 then return result end

local claim = base .. 'claim:' .. request.consumer
local owner = call('GET', claim)
if owner and owner ~= request.token then
  result[5] = 1
  return result
end
call('SET', claim, request.token, 'PX', digits(request.claim))

local reached, first = cursor, nil
repeat
  local entries = call('XRANGE', base .. 'events', digits(reached + 1), '+', 'COUNT', '16')
  for _, entry in ipairs(entries) do
    result[#result + 1] = entry
    reached = tonumber(string.match(entry[1], '%d+'))
    first = first or reached
    if reached - first >= request.limit then return result end
  end
until #entries < 16
return result
