-- Claim a shard's events for one consumer, and read those after its cursor.
--
-- events            stream  one entry per call; its id is the number of its last event
-- cursors           hash    consumer -> last event acknowledged; '' -> last event trimmed
-- claim:<consumer>  string  the claim's token, until it lapses
--
-- request  consumer, token, claim (milliseconds), limit
-- result   {cursor, head, busy} then the entries, raw. No claim is made if there is nothing to read.
--#include base

local marks = call('HMGET', base .. 'cursors', request.consumer, '')
local cursor = tonumber(marks[1] or marks[2]) or 0
local head = tonumber(call('HGET', KEYS[1], 'events')) or 0
if cursor >= head then return {cursor, head, 0} end

local claim = base .. 'claim:' .. request.consumer
local owner = call('GET', claim)
if owner and owner ~= request.token then return {cursor, head, 1} end
call('SET', claim, request.token, 'PX', digits(request.claim))

local result, reached, first = {cursor, head, 0}, cursor, nil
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
