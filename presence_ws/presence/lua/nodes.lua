-- Renew a node's entry in the list of nodes, and list those alive.
--
-- nodes  hash  node -> when it counts as dead \n its entry
--
-- request  entry (JSON)
-- result   nodes: {milliseconds that its lease has left, entry} for each. Expired ones are deleted.
--          retention_days: see archive_elect.lua
--#include base

local key = base .. 'nodes'
local value = digits(now + config.lease) .. '\n' .. request.entry
local joined = call('HSET', key, config.node, value) == 1
call('PEXPIRE', key, digits(config.lease), joined and call('PTTL', key) < 0 and 'NX' or 'GT')

local living, nodes = {}, call('HGETALL', key)
for i = 1, #nodes, 2 do
  local dies, entry = split(nodes[i + 1])
  if tonumber(dies) > now then
    living[#living + 1] = '[' .. digits(dies - now) .. ',' .. entry .. ']'
  else
    call('HDEL', key, nodes[i])
  end
end
local days = call('GET', base .. 'retention') or 'null'
return '{"nodes":[' .. table.concat(living, ',') .. '],"retention_days":' .. days .. '}'
