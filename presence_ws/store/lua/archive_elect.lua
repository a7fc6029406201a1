-- Choose the node that archives, among those that share the deployment's database.
--
-- database  string  the id of that database, for as long as a node that uses it is alive
-- archiver  string  the chosen node, after a '!' if it cannot reach the database
--
-- request  database, node, healthy, resign
-- result   'leader', 'follower', or 'mismatch' if live peers use another database
--#include base

local database, archiver = base .. 'database', base .. 'archiver'
local current = call('MGET', database, archiver)
if current[1] and current[1] ~= request.database then return '"mismatch"' end
local ailing, chosen = string.match(current[2] or request.node, '^(!?)(.*)')
if chosen ~= request.node and not (ailing == '!' and request.healthy) then return '"follower"' end
if request.resign then
  call('DEL', database, archiver)
  return '"follower"'
end
-- Longer than the choice, so that a follower takes over before a stranger can.
call('SET', database, request.database, 'PX', digits(2 * config.lease))
call('SET', archiver, (request.healthy and '' or '!') .. request.node, 'PX', digits(config.lease))
return '"leader"'
