-- Keep a claim on a shard's events. One that has lapsed stays lapsed.
--
-- request  consumer, token, claim (milliseconds)
--#include base

local claim = base .. 'claim:' .. request.consumer
if call('GET', claim) ~= request.token then return 'false' end
call('PEXPIRE', claim, digits(request.claim))
return 'true'
