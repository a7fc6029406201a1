-- request  room; viewer, or else what paging.read takes
-- result   {length of the line, how many are ahead of the page, {viewer, stamp, ...}}
--#include paging
--#include query

local key = base .. 'line:' .. request.room
local length = call('ZCARD', key)
-- Heartbeats stay in a line that was switched off, until they are told.
local policy = length > 0 and call('HGET', base .. 'policies', request.room)
if not (policy and cjson.decode(policy).queue) then return answer({0, 0, NONE}) end

local stamp = request.viewer and call('ZSCORE', key, request.viewer)
local page = stamp and {request.viewer, stamp} or NONE
if not request.viewer then page = paging.read(key, request) end
return answer({length, page[1] and call('ZRANK', key, page[1]) or 0, page})
