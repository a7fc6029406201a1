-- Elect the node that archives, among those that share the deployment's database.
--
-- database  string  the id of that database, for as long as a node that uses it is alive
-- archiver  string  the leader, after a '!' if it cannot reach the database
-- retention string  the days that are stored in that database, for nodes and for a new database
--
-- request  database, node, healthy, resign, retention_days
-- result   'leader', 'follower', or 'mismatch' if live peers use another database
--#include base

local database, archiver, retention = base .. 'database', base .. 'archiver', base .. 'retention'
local current = call('MGET', database, archiver, retention)
if current[1] and current[1] ~= request.database then return '"mismatch"' end
local days = request.retention_days
if days and (tonumber(current[3]) ~= days or current[2] == config.node) then
  call('SET', retention, digits(days), 'PX', digits(days * DAY))
end
local unhealthy, chosen = string.match(current[2] or request.node, '^(!?)(.*)')
local takes_over = unhealthy == '!' and request.healthy
if chosen ~= request.node and not takes_over then return '"follower"' end
if request.resign then
  call('DEL', database, archiver)
  return '"follower"'
end
-- This outlasts the leader's term, so if the leader dies, a node with the same database takes over
-- before one with another database can.
call('SET', database, request.database, 'PX', digits(2 * config.lease))
call('SET', archiver, (request.healthy and '' or '!') .. request.node, 'PX', digits(config.lease))
return '"leader"'
