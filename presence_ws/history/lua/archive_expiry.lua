-- What a shard shows of the retention that its nodes last ran with. See renew() in lib/records.lua.
--
-- result   {the day on which a record was last renewed, when that one expires}, or null
--#include base

local room, day = unpack(call('ZRANGE', base .. 'audiences', '-1', '-1', 'WITHSCORES'))
local left = room and call('PTTL', base .. 'figures:' .. room) or 0
if left <= 0 then return 'null' end
return '[' .. day .. ',' .. digits(now + left) .. ']'
