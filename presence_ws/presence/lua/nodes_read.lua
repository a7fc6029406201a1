-- The entries of the nodes that are alive (see nodes.lua). Changes nothing.
--#include base

local living = {}
for _, value in ipairs(call('HVALS', base .. 'nodes')) do
  local dies, entry = split(value)
  if tonumber(dies) > now then living[#living + 1] = entry end
end
return cjson.encode(living)
