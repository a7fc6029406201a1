-- request  users: of one group, each {id, shard}
-- result   what profiles.lua has kept of each, or false
--#include query

local keys = {}
for i, user in ipairs(request.users) do keys[i] = base_of(user[2]) .. 'profile:' .. user[1] end
return answer(call('MGET', unpack(keys)))
